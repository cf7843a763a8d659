"""The benchmark's peers are the models that we run."""

import numpy as np
import pytest

from benchmarks.cases import Case, StepWorker, simulated_event

pytestmark = [pytest.mark.extended, pytest.mark.cpu]


def test_both_pyg_models_give_our_logits_and_loss():
    event = simulated_event(2000)
    with StepWorker(Case("ours", {}), [event]) as ours:
        assert ours.first_logits.std() > 0.1
    for variant in ((), ("factored",)):
        with StepWorker(Case("pyg", {}, variant), [event]) as peer:
            np.testing.assert_allclose(peer.first_logits, ours.first_logits, atol=2e-4)
            assert peer.first_loss == pytest.approx(ours.first_loss, rel=1e-5)
