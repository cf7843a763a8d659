"""The values of `build.method` that are fitted in stages."""

from heptrkx.construction.learned.method import LearnedConstruction
from heptrkx.construction.method import StagedConstruction
from heptrkx.construction.triplets.method import TripletConstruction

METHODS: dict[str, type[StagedConstruction]] = {
    "triplets": TripletConstruction,
    "learned": LearnedConstruction,
}
