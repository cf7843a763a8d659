"""Has ACTS itself simulate two events and write its CSV files into the folder given."""

import json
import sys
from pathlib import Path

import acts
import acts.examples
from acts.examples import reconstruction, simulation

folder, quiet = Path(sys.argv[1]), acts.logging.ERROR
units = acts.UnitConstants
detector = acts.examples.GenericDetector(logLevel=quiet)
geometry = detector.trackingGeometry()
field = acts.ConstantBField(acts.Vector3(0, 0, 2 * units.T))
written = {"rnd": acts.examples.RandomNumbers(seed=1), "outputDirCsv": folder}
job = acts.examples.Sequencer(events=2, numThreads=1, logLevel=quiet, outputDir=str(folder.parent))

simulation.addParticleGun(
    job,
    simulation.MomentumConfig(1 * units.GeV, 5 * units.GeV, transverse=True),
    simulation.EtaConfig(-2, 2),
    particleConfig=simulation.ParticleConfig(20, acts.PdgParticle.eMuon, randomizeCharge=True),
    **written,
)
simulation.addFatras(job, geometry, field, **written)

smearing = [{"index": axis, "mean": 0, "stddev": 0.0144, "type": "Gauss"} for axis in (0, 1)]
digitisation = {
    "acts-geometry-hierarchy-map": {
        "format-version": 0,
        "value-identifier": "digitization-configuration",
    },
    "entries": [
        {"volume": volume, "value": {"smearing": smearing}}
        for volume in (7, 8, 9, 12, 13, 14, 16, 17, 18)
    ],
}
(folder.parent / "digitisation.json").write_text(json.dumps(digitisation))
simulation.addDigitization(
    job, geometry, field, digiConfigFile=folder.parent / "digitisation.json", **written
)
job.addWriter(
    acts.examples.CsvTrackingGeometryWriter(
        level=quiet, trackingGeometry=geometry, outputDir=str(folder), writePerEvent=False
    )
)

(folder.parent / "pixels.json").write_text(json.dumps([{"volume": x} for x in (7, 8, 9)]))
points = reconstruction.addSpacePointsMaking(job, geometry, folder.parent / "pixels.json", None)
job.addWriter(
    acts.examples.CsvSpacePointWriter(level=quiet, inputSpacePoints=points, outputDir=str(folder))
)
job.run()
