"""Data and run folders by URL."""

import json
from pathlib import Path

import pytest

import heptrkx
from heptrkx.errors import InputError, TrainingError
from heptrkx.runs import remote_folder
from heptrkx.runs.folder import RunFolder
from heptrkx.system.object_store import Remote
from heptrkx.training.callbacks.logs import Console
from tests.data.test_tfrecords import original  # noqa: F401
from tests.s3_server import s3_server
from tests.support import flags, launch, losses, running, small_raw_run, train_until

pytestmark = pytest.mark.cpu
served = pytest.mark.extended


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    """fsspec's view of the server, which has the bucket `lab`."""
    import s3fs

    with s3_server(tmp_path_factory.mktemp("s3")) as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        files = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
        files.mkdir("lab")
        yield files


@pytest.fixture
def move_host(tmp_path_factory, monkeypatch, private_cache):
    """Gives this process, and those that it starts, an empty cache."""
    from heptrkx.system.cache import cache_dir

    def move():
        (folder := tmp_path_factory.mktemp("host")).joinpath("kernels").symlink_to(kernels)
        monkeypatch.setenv("HEPTRKX_CACHE", str(folder))

    kernels = cache_dir("kernels")
    return move


def logged_losses(bucket, run):
    lines = map(json.loads, bucket.cat_file(f"{run}/metrics.jsonl").splitlines())
    return [line["loss"] for line in lines if "loss" in line]


@pytest.mark.parametrize("key", ["data.train", "output.dir", "train.init_from"])
@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("ftp2://lab/x", "ftp2:// is unknown; give a local path, or one of s3://"),
        ("s3://lab/../x", "no empty, . or .. part"),
        (Path("s3://lab/x"), "needs two slashes"),
    ],
)
def test_a_bad_url_is_refused_and_never_becomes_a_folder(
    small, tmp_path, monkeypatch, key, url, cause
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=cause):
        heptrkx.train(None, small | {key: url})
    assert not list(tmp_path.glob("*:"))


def test_a_missing_library_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"needs s3fs: pip install '\.\[s3\]'"):
        Remote.at("s3://lab/x")


@served
def test_a_killed_run_resumes_on_another_host_to_the_same_losses(bucket, small, move_host):
    local = small | {"train.max_steps": 400, "output.checkpoint_steps": 20}
    expected = losses(heptrkx.train(None, local)["dir"])
    assert heptrkx.convert(small["data.train"], "s3://lab/events.h5")["graphs"] == 7
    remote = local | dict.fromkeys(("data.train", "data.valid"), "s3://lab/events.h5")
    remote["output.dir"] = run = "s3://lab/killed"
    move_host()
    with running("gloo", ["-m", "heptrkx", "train", *flags(remote)]) as job:
        job.wait_until(lambda: bucket.glob(f"{run}/checkpoints/step-*[468]0.npz"))
    assert 40 <= len(first := logged_losses(bucket, run)) < 400
    move_host()
    statuses, output = launch(None, ["-m", "heptrkx", "train", *flags(remote)])
    assert statuses == [0] and f" in {run}\n" in output and "resuming at step" in output, output
    assert logged_losses(bucket, run)[:20] == first[:20]
    assert logged_losses(bucket, run) == pytest.approx(expected, rel=1e-3)
    assert len(bucket.glob(f"{run}/checkpoints/step-*")) == 3

    move_host()
    measured = heptrkx.evaluate(run, "s3://lab/events.h5")
    assert measured["loss"] == pytest.approx(RunFolder(run).summary()["valid"]["loss"], rel=1e-5)
    assert heptrkx.report(run)["page"] == f"{run}/report/report.html"
    heptrkx.export(run, "s3://lab/out/model.onnx")
    assert bucket.ls("lab/out") == ["lab/out/model.onnx", "lab/out/model.onnx.txt"]
    with pytest.raises(InputError, match="exists; give --overwrite"):
        heptrkx.export(run, "s3://lab/out/model.onnx")
    with pytest.raises(InputError, match=f"output.dir {run} belongs to a different run"):
        heptrkx.train(None, remote | {"train.seed": 5})


@served
def test_a_failure_at_any_upload_leaves_a_run_that_resumes_to_the_same_bits(
    bucket, small, move_host, monkeypatch
):
    small |= {"output.checkpoint_steps": 2, "output.keep_checkpoints": 1}
    expected, upload = losses(heptrkx.train(None, small)["dir"]), Remote.upload
    for allowed in range(100):
        budget, settings = iter(range(allowed)), small | {"output.dir": f"s3://lab/cut{allowed}"}

        def cut_off(remote, path, budget=budget):
            if next(budget, None) is None:
                raise InputError("the network is gone")
            upload(remote, path)

        with monkeypatch.context() as patch:
            patch.setattr(Remote, "upload", cut_off)
            try:
                heptrkx.train(None, settings)
                break
            except (InputError, TrainingError) as error:
                assert "the network is gone" in str(error)
        move_host()
        assert heptrkx.train(None, settings)["finished"]
        assert logged_losses(bucket, settings["output.dir"]) == expected
    assert 10 < allowed < 30


@served
def test_a_stop_file_and_a_later_job_both_end_a_job(bucket, small, monkeypatch):
    monkeypatch.setattr(remote_folder, "_STOP_INTERVAL", 0)
    settings = small | {"output.dir": "s3://lab/stopped", "train.max_steps": 900}

    def put(name):
        monkeypatch.setattr(Console, "on_figures", lambda *_: bucket.pipe_file(name, b"other"))

    put("lab/stopped/STOP")
    assert heptrkx.train(None, settings)["stopped_by"] == "the stop file"
    saved = bucket.ls("lab/stopped/checkpoints")
    put("lab/stopped/.owner")
    with pytest.raises(TrainingError, match="a later job has taken it over"):
        heptrkx.train(None, settings)
    assert bucket.ls("lab/stopped/checkpoints") == saved and not bucket.exists("lab/stopped/STOP")


@served
def test_the_copy_of_data_follows_the_bucket(bucket, tmp_path):
    for seed in range(3):
        heptrkx.simulate(f"s3://lab/data/{seed}.h5", events=1 + seed, particles=20, seed=seed)
    assert heptrkx.inspect("s3://lab/data/")["graphs"] == 6
    assert heptrkx.inspect("s3://lab/data/[01].h5")["graphs"] == 3
    bucket.rm_file("lab/data/2.h5")
    heptrkx.simulate("s3://lab/data/1.h5", events=4, particles=20, seed=1, overwrite=True)
    assert heptrkx.inspect("s3://lab/data")["graphs"] == 5
    for url, cause in (("s3://lab/data/2.h5", "no such file"), ("s3://lab/x*", "matches no file")):
        with pytest.raises(InputError, match=cause):
            heptrkx.inspect(url)


@served
def test_a_wrong_key_is_an_error_and_not_an_empty_folder(bucket, small):
    arguments = ["-m", "heptrkx", "train", *flags(small | {"output.dir": "s3://lab/denied"})]
    statuses, output = launch(None, arguments, env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert statuses == [2] and "s3://lab/denied: cannot list it" in output, output


@served
@pytest.mark.parametrize(
    ("folder", "named"), [("raw/reduced", "*1-hits.csv*"), ("raw/colliderml", "*hits*")]
)
def test_a_named_raw_file_brings_its_truth_along(bucket, real_data, folder, named):
    bucket.put(f"{real_data / folder}/", f"lab/{folder}/", recursive=True)
    expected = heptrkx.inspect(real_data / folder / named)
    assert heptrkx.inspect(f"s3://lab/{folder}/{named}") == expected and expected["particles"]


@served
def test_a_run_from_raw_hits_resumes_within_a_stage(
    bucket, raw_events, tmp_path, move_host, monkeypatch
):
    expected = losses(heptrkx.train(None, small_raw_run(raw_events, tmp_path / "run"))["dir"])
    bucket.put(f"{raw_events}/", "lab/hits/", recursive=True)
    settings = small_raw_run("s3://lab/hits", "s3://lab/staged")
    assert train_until(30, settings, monkeypatch)["stage"] == "filter"
    move_host()
    assert heptrkx.train(None, settings)["dir"] == "s3://lab/staged"
    assert logged_losses(bucket, "lab/staged") == expected
    move_host()
    assert heptrkx.reconstruct("s3://lab/staged", "s3://lab/hits", "s3://lab/t.csv")["events"] == 5
    assert bucket.cat_file("lab/t.csv").startswith(b"event_id,hit_id,track_id")


@served
def test_the_originals_cloud_keys(bucket, original, tmp_path):  # noqa: F811
    bucket.put(f"{tmp_path / 'records'}/", "lab/records/", recursive=True)
    path = original("vary3")
    text = path.read_text().replace("cloud: gs://", "cloud: s3://lab/records")
    path.write_text(text := text.replace("output_dir: gs://", "output_dir: s3://lab/theirs"))
    assert heptrkx.load_config(path).output.dir == f"{tmp_path}/out/try"
    on_tpu = heptrkx.load_config(path, {"runtime.device": "tpu"})
    assert on_tpu.output.dir == "s3://lab/theirs/try"
    assert on_tpu.data.train == ["s3://lab/records/doublets_*"]
    path.write_text("\n".join(line for line in text.splitlines() if str(tmp_path) not in line))
    assert heptrkx.train(path)["finished"] and bucket.exists("lab/theirs/try/summary.json")
