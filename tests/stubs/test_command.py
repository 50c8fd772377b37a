"""What holds for every language, mostly tried on `proto`, which needs no generator."""

import os
import shutil
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.rpc import error_details_pb2, status_pb2

from tests.stubs.support import PATIENT, contents, refusal, run, stubs
from tests.support.processes import BIN, ROOT, need

pytestmark = pytest.mark.slow
V1 = "proto/lf/a2a/v1/a2a.proto"
PROTOS = {name: (ROOT / name).read_bytes() for name in (V1, "proto/a2a/v1/a2a.proto")}
ERROR_PROTOS = {"proto/google/rpc/status.proto", "proto/google/rpc/error_details.proto"}


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    stubs("proto", folder)
    return folder


@pytest.fixture
def out(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "out")


def test_the_export_has_the_protos_and_a_descriptor_set_that_stands_alone(exported):
    files = contents(exported)
    assert PROTOS.items() <= files.items()
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(files["a2a.binpb"]).file:
        pool.Add(file)
    assert pool.FindMethodByName("lf.a2a.v1.A2AService.SubscribeToTask").server_streaming
    assert pool.FindMethodByName("a2a.v1.A2AService.TaskSubscription").server_streaming


@pytest.mark.parametrize(
    "detail",
    [
        status_pb2.Status(code=3, message="wrong", details=[{"type_url": "a/b", "value": b"c"}]),
        error_details_pb2.ErrorInfo(reason="TASK_NOT_FOUND", domain="a2a-protocol.org", metadata={"taskId": "7"}),
        error_details_pb2.BadRequest(field_violations=[{"field": "seats", "description": "too many"}]),
        error_details_pb2.RetryInfo(retry_delay={"seconds": 2}),
    ],
    ids=lambda detail: detail.DESCRIPTOR.name,
)
def test_the_exported_error_details_read_what_googles_library_writes(exported, detail):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((exported / "a2a.binpb").read_bytes()).file:
        pool.Add(file)
    exported_class = message_factory.GetMessageClass(pool.FindMessageTypeByName(detail.DESCRIPTOR.full_name))
    assert str(exported_class.FromString(detail.SerializeToString())) == str(detail)


@pytest.mark.parametrize(("protocol", "service"), [("1.0", b"lf.a2a.v1."), ("0.3", b"a2a.v1.")])
def test_the_exported_buf_template_generates_the_chosen_version(tmp_path, protocol, service):
    for program in ("protoc", "grpc_cpp_plugin", "grpc_php_plugin", "grpc_ruby_plugin"):
        need(program)
    assert stubs("proto", tmp_path, "--protocol", protocol) == ["buf generate"]
    run(BIN / "buf", "generate", cwd=tmp_path)
    for language, quote in {"cpp": b'"', "php": b"'/", "ruby": b"'"}.items():
        code = b"".join(contents(tmp_path / "gen" / language).values())
        assert b"ErrorInfo" in code
        assert quote + service + b"A2AService" in code
        assert (b"TaskSubscriptionRequest" in code) == (protocol == "0.3")


def test_stubs_only_leaves_out_the_rest(tmp_path):
    (needed,) = stubs("proto", tmp_path, "--stubs-only")
    assert "well-known types" in needed
    assert contents(tmp_path).keys() == {*PROTOS, *ERROR_PROTOS, ".a2a-grpc-stubs"}


def test_a_second_run_replaces_its_own_files_even_after_git_changed_their_line_ends(out):
    for name in ("buf.gen.yaml", ".a2a-grpc-stubs"):
        (out / name).write_bytes((out / name).read_bytes().replace(b"\n", b"\r\n"))
    stubs("proto", out, "--stubs-only")
    stubs("proto", out, "--protocol", "0.3")
    assert "A2A 0.3" in (out / "buf.gen.yaml").read_text()


def test_a_file_of_the_users_stops_the_whole_run_until_it_is_forced(tmp_path, exported):
    (tmp_path / "buf.gen.yaml").write_text("mine")
    (tmp_path / "notes.txt").write_text("mine too")
    before = contents(tmp_path)
    line = refusal("proto", "--out", tmp_path)
    assert "buf.gen.yaml" in line
    assert "--force" in line
    assert contents(tmp_path) == before
    stubs("proto", tmp_path, "--force")
    assert contents(tmp_path) == contents(exported) | {"notes.txt": b"mine too"}


def test_a_generated_file_becomes_the_users_once_it_is_edited(out):
    (out / "buf.gen.yaml").write_text("edited")
    stubs("proto", out, "--stubs-only")
    assert "buf.gen.yaml" in refusal("proto", "--out", out)
    assert (out / "buf.gen.yaml").read_text() == "edited"


def test_a_link_is_never_written_through(out, tmp_path):
    (out / V1).unlink()
    (out / V1).symlink_to(tmp_path / "elsewhere")
    assert V1 in refusal("proto", "--out", out)
    stubs("proto", out, "--force")
    assert (out / V1).read_bytes() == PROTOS[V1]
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize("obstacle", ["out", "out/proto", "out/buf.gen.yaml/notes.txt"])
def test_a_file_in_a_folders_place_or_the_reverse_is_named_and_kept_even_when_forced(tmp_path, obstacle):
    (tmp_path / obstacle).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / obstacle).write_text("mine")
    line = refusal("proto", "--out", tmp_path / "out", "--force")
    assert f"{obstacle.removesuffix('/notes.txt')} is in the way" in line
    assert contents(tmp_path) == {obstacle: b"mine"}


@pytest.mark.parametrize(
    ("language", "remedy"), [("go", "Go"), ("typescript", "Node.js"), ("java", "JDK"), ("rust", "Rust")]
)
def test_a_missing_toolchain_gives_one_line_that_says_what_to_install(tmp_path, language, remedy):
    assert f"install {remedy} " in refusal(language, "--out", tmp_path / "out", PATH=str(tmp_path))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("language", "name"),
    [
        ("python", "my-stubs"),
        ("python", "acme.import"),
        ("python", "grpc"),
        ("go", "../up"),
        ("typescript", 'a"b'),
        ("java", "com.acme.class"),
        ("rust", "tonic-prost"),
        ("rust", ""),
        ("proto", "acme"),
    ],
)
def test_a_name_that_would_not_build_is_refused(tmp_path, language, name):
    assert "--package" in refusal(language, "--out", tmp_path, "--package", name)
    assert contents(tmp_path) == {}


@PATIENT
def test_an_installed_wheel_needs_no_checkout_and_asks_for_its_extra(tmp_path, exported):
    # uv builds the wheel from the source distribution, so this covers both.
    run(BIN / "uv", "build", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    env = tmp_path / "env"
    program, install = env / "bin/a2a-grpc", (BIN / "uv", "pip", "install", "--python", env)
    run(BIN / "uv", "venv", "--python", sys.executable, env)
    run(*install, wheel)
    assert "with its `stubs` extra" in refusal("proto", "--out", tmp_path / "out", program=program)

    run(*install, f"{wheel}[stubs]")
    run(program, "stubs", "proto", "--out", "out", cwd=tmp_path, PATH=os.defpath)
    assert contents(tmp_path / "out").keys() == contents(exported).keys()
    assert PROTOS.items() <= contents(tmp_path / "out").items()
    templates = next(env.glob("lib/*/site-packages/a2a_grpc/stubs/templates"))
    assert contents(templates) == contents(ROOT / "a2a_grpc/stubs/templates")
