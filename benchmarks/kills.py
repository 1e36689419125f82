"""Interrupts every command that writes, and checks what it leaves and what the next run does.

    python benchmarks/kills.py work_dirs/demo/model.safetensors [--kills 200] [--others 72]

MODEL has to find drawn people, as the demo's does. Each trial starts from a folder of earlier
results, in a process forked from this one. It needs Linux.
"""

import os

os.environ |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}  # or a fork is not safe

import argparse
import ctypes
import fcntl
import gc
import hashlib
import importlib
import itertools
import json
import random
import resource
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np

import sipn.register  # noqa: F401
from mmps.files import SCRATCH
from mmps.model_file import read_model
from mmps_tools import cli
from sipn.datasets.drawing import draw_scene, make_looks
from sipn.datasets.drawn import write_drawn_dataset
from sipn.search import index_file, indexing

CONFIGS = Path(__file__).parents[1] / "configs"
#: A signal, and its moment: before a rename or commit, before any change to a file, or in a write.
AIMED = ["KILL rename", "INT change", "XFSZ write", "KILL change", "INT rename"]
KILLS = [*AIMED, "KILL clock", "INT clock"]
OTHERS = ["full disk", "second writer", "read-only folder"]
_CHANGES = {"open", "os.mkdir", "os.remove", "os.rmdir", "os.rename"}


@dataclass
class Case:
    """A ``command`` that runs over the results of an ``earlier`` one.

    Attributes:
        last: The file that vouches for the others. Without one, nothing earlier may ever go.
    """

    earlier: list
    command: list
    last: str | None = None


def cases(model, inputs, out):
    """Draw the inputs, and return a case for each command that writes."""
    write_drawn_dataset(data := inputs / "data", 4, 4, 4)
    looks = make_looks(100, rng := np.random.default_rng(3))[70:82]
    for person, camera in itertools.product(range(8), "ab"):
        picture, (box,) = draw_scene([looks[person]], rng)
        (inputs / f"crops/cam_{camera}").mkdir(parents=True, exist_ok=True)
        picture.crop(tuple(box)).resize((12, 32)).save(
            inputs / f"crops/cam_{camera}/{person:03d}_0.bmp"
        )
    videos = [_video(inputs / f"{n}.mp4", looks[3 * n : 3 * n + 3], rng) for n in range(2)]
    rows = [f"{frame},{frame // 2},{9 * frame + 9},9,30,80" for frame in range(6)]
    (inputs / "0.csv").write_text(
        "\n".join(["video,frame,id,x,y,w,h", *(f"0.mp4,{row}" for row in rows)])
    )

    def sipn(verb, *more, work=out):
        return [verb, CONFIGS / "sipn_demo.py", *more, "--data-root", data, "--work-dir", work]

    def train(epochs, *options):
        settings = [
            "default_hooks.checkpoint.max_keep_ckpts=1",
            "train_dataloader.dataset.indices=2",
        ]
        return [
            *sipn("train"),
            "--cfg-options",
            f"train_cfg.max_epochs={epochs}",
            *settings,
            *options,
        ]

    def salr(seed):
        protocol = {"trials": 1, "test_people": 3, "seed": seed}
        options = [f"test_evaluator.protocol.{name}={value}" for name, value in protocol.items()]
        options += [
            "test_evaluator.baselines=None",
            "model.scales=[0.25,0.5,0.75,1]",
            "model.forest.trees=3",
        ]
        places = ["--data-root", inputs / "crops", "--work-dir", out]
        return ["train", CONFIGS / "salr_viper_paper.py", *places, "--cfg-options", *options]

    def index(into, *sources):
        return ["index", model, *sources, "--out", into]

    for command in (
        index(inputs / "one.db", videos[0]),
        index(inputs / "two.db", *videos),
        sipn("test", model, "--out", inputs / "p.npz", work=inputs / "work"),
    ):
        Run(command, inputs).succeed()
    shutil.copy(model, other := inputs / "other.safetensors")
    box = (data / "query_box.txt").read_text().split()
    search = ["search", model, data / "query.jpg", "--box", *box, "--out-dir", out, "--gallery"]
    evaluate = ["evaluate", CONFIGS / "sipn_demo.py", inputs / "p.npz", "--data-root", data]
    evaluate += ["--out", out / "metrics.json"]
    convert = ["convert", "csv", inputs / "0.csv", "--out", out, "--test", 0, "--overwrite"]
    label = ["label", "--out", out, "--overwrite"]
    draw = ["draw", out, "--train-frames", 4, "--test-frames", 4]
    export = ["export", model, "--out", out / "model.onnx"]
    return {
        "train": Case(train(1, "randomness.seed=1"), train(2)),
        "resume": Case(train(1), [*train(3), "--resume"]),
        "salr": Case(salr(1), salr(0)),
        "test": Case(
            sipn("test", other, "--cfg-options", "model.detector.test_cfg.rcnn.max_per_img=1"),
            sipn("test", model),
            "metrics.json",
        ),
        "evaluate": Case([*evaluate, evaluate[2]], evaluate, "metrics.json"),
        "check": Case(sipn("check"), sipn("check"), "samples.png"),
        "convert": Case([*convert, "--first-frame", -1], convert, "train.json"),
        "index": Case(index(out / "i.db", videos[0]), index(out / "i.db", *videos), "i.db"),
        "search": Case([*search, inputs / "one.db"], [*search, inputs / "two.db"], "hits.json"),
        "label": Case([*label, inputs / "two.db"], [*label, inputs / "one.db"], "train.json"),
        "export": Case(export, export, "model.onnx"),
        "draw": Case([*draw, "--seed", 1], draw, "query_info.txt"),
    }


def _video(path, looks, rng):
    picture = np.asarray(draw_scene(looks, rng)[0])
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", 4, bit_rate=2_000_000)
        stream.codec_context.height, stream.codec_context.width = picture.shape[:2]
        for step in range(8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, step, 1))))
        container.mux(stream.encode())
    return path


class Run:
    """A command in a forked process, which notes each change that it is about to make in ``out``.

    Args:
        stop: A signal, a kind of change, and how many of these come before the signal.
        prepare: Runs in the new process, before its first change.
    """

    def __init__(self, command, out, stop=None, prepare=lambda: None):
        self.command, self._out = [*map(str, command)], str(out)
        self._stop, self._prepare = stop, prepare
        pipes = [os.pipe(), os.pipe()]  # not files, which a full disk would cut short
        sys.stdout.flush()
        self._start, self.pid = time.monotonic(), os.fork()
        if not self.pid:
            self._child(pipes[0][1], pipes[1][1])
        self._pipes = [reader for reader, _ in pipes]
        for _, writer in pipes:
            os.close(writer)
        os.read(self._pipes[1], 1)  # until the command has begun, a signal would hit this script

    def wait(self):
        with (
            os.fdopen(self._pipes[0], errors="replace") as output,
            os.fdopen(self._pipes[1]) as notes,
        ):
            self.output, self.notes = output.read(), [line.split() for line in notes]
        self.code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.seconds = time.monotonic() - self._start
        assert "Traceback" not in self.output, self.output
        return self

    def succeed(self):
        assert self.wait().code == 0, f"{self.command[0]} ended with {self.code}:\n{self.output}"
        # Imported here, what it needed costs later forks nothing.
        for name in (note[1] for note in self.notes if note[0] == "import"):
            with suppress(ImportError):
                importlib.import_module(name)
        gc.freeze()
        return self

    def _child(self, output, notes):
        code, self._notes, self._counts, known = 1, notes, Counter(), set(sys.modules)
        try:
            fcntl.fcntl(notes, fcntl.F_SETPIPE_SZ, 1 << 20)
            os.dup2(output, 1)
            os.dup2(output, 2)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.alarm(600)  # a hang
            self._watch()
            cli.run(self._verb, self.command[1:])
            code = 0
            os.write(
                notes, "".join(f"import {m}\n" for m in [*sys.modules] if m not in known).encode()
            )
        except SystemExit as end:
            print(end.code)
            code = end.code if isinstance(end.code, int) else 1
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(code)

    def _verb(self, arguments):
        self._note()
        importlib.import_module(f"mmps_tools.{self.command[0]}").main(arguments)
        signal.signal(signal.SIGINT, signal.SIG_IGN)

    def _watch(self):
        def audit(event, arguments):
            if event in _CHANGES and str(arguments[0]).startswith(self._out):
                if event == "os.rename":
                    self._reach("rename")
                    is_shown = Path(arguments[1]).parent == Path(self._out)
                    self._note("placed", Path(arguments[1]).name if is_shown else "")
                if event != "open" or arguments[2] & (os.O_WRONLY | os.O_RDWR):
                    self._reach("change")

        def commit(file, stock=index_file.IndexFile.commit):
            self._reach("rename")
            self._reach("change")
            stock(file)
            self._note("committed", file.count())

        sys.addaudithook(audit)
        index_file.IndexFile.commit, indexing._COMMIT_SECONDS = commit, 0

    def _reach(self, kind):
        if not self._counts:
            self._prepare()
        count = self._counts[kind]
        self._counts[kind] += 1
        if self._stop and self._stop[1:] == (kind, count):
            os.kill(os.getpid(), self._stop[0])
        self._note(kind)

    def _note(self, *words):
        os.write(self._notes, (" ".join(map(str, words)) + "\n").encode())


def contents(folder):
    """Map each result at any depth to what it holds. A half-written one raises, or differs."""
    found = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        is_staged = name.parts[0].startswith(SCRATCH)
        is_log = name.parts[0][:8].isdigit() or path.name in ("last_checkpoint", "i.db-journal")
        if (
            path.is_file()
            and not is_log
            and (not is_staged or (folder / name.parts[0] / "ready").exists())
        ):
            found[name] = _content(path)
    return found


def _content(path):
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as index:
            assert index.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return tuple(index.execute("SELECT * FROM people"))
    data = path.read_bytes()
    if path.suffix in (".pth", ".safetensors"):
        tensors = sorted(read_model(path).tensors.items())
        data = b"".join(tensor.numpy().tobytes() for _, tensor in tensors)
    elif path.suffix == ".json":
        json.loads(data)
    elif path.suffix == ".py":
        assert b"work_dir" in data, f"{path} is cut short"
    return hashlib.sha256(data[116:] if path.suffix == ".mat" else data).digest()  # it is dated


def _shown(found):
    return {
        name: one for name, one in found.items() if not name.parts[0].startswith((".", "before_"))
    }


def _lacking(found, results):
    anywhere = {(name.name, content) for name, content in found.items()}
    return [str(name) for name, one in results.items() if (name.name, one) not in anywhere]


class Trials:
    """One case: what an unbroken run does, and what a broken one may leave."""

    def __init__(self, name, case, out, saved, disk):
        self.name, self.case, self.out, self._saved, self._disk = name, case, out, saved, disk
        shutil.rmtree(out, ignore_errors=True)
        Run(case.earlier, out).succeed()
        shutil.copytree(out, saved)
        self.earlier = contents(out)
        self.unbroken = Run(case.command, out).succeed()
        self._seconds = self.unbroken.seconds
        self.finished = _shown(contents(out))
        self._sizes = [(out / name).stat().st_size for name in sorted(self.finished)]

    def attempt(self, fault, rng):
        """Bring a fault about and check all. Say whether the fault reached the run."""
        shutil.rmtree(self.out)
        shutil.copytree(self._saved, self.out)
        others = dict(zip(OTHERS, (self._fill, self._race, self._forbid), strict=True))
        run, is_hit = others[fault](rng) if fault in others else self._kill(fault, rng)
        self._check_left(run)
        shown = _shown(contents(self.out)).items()
        has_saved = any(name.suffix == ".pth" for name, _ in shown - self.earlier.items())
        Run([*self.case.command, *["--resume"] * has_saved], self.out).succeed()
        found = contents(self.out)
        litter = [path.name for path in self.out.rglob(".*")]
        assert not litter, f"the next run left {litter}"
        if self.name in ("train", "resume"):  # a resumed run draws other random numbers
            # The oldest checkpoint stays if the kill came just before it was to be deleted.
            assert _shown(found).keys() >= self.finished.keys(), "the next run did not finish"
        else:
            assert _shown(found) == self.finished, (
                "the next run's results are not an unbroken one's"
            )
        self._check_earlier(found)
        return is_hit

    def _check_left(self, run):
        found = contents(self.out)
        shown, last = _shown(found), self.case.last
        if self.name == "index":
            rows, whole = found[Path(last)], self.finished[Path(last)]
            done = [int(note[1]) for note in run.notes if note[0] == "committed"]
            assert rows == whole[: len(rows)], "the index is not the start of an unbroken one"
            assert len(rows) >= max([len(self.earlier[Path(last)]), *done]), "a commit is lost"
            return
        self._check_earlier(found)
        if last and Path(last) in shown:
            results = {name: one for name, one in shown.items() if name.suffix != ".py"}
            assert any(
                results.items() <= each.items() and len(each) == len(shown)
                for each in (self.earlier, self.finished)
            ), "old and new are mixed"
        if not last:
            if (figures := Path("metrics.json")) in shown:
                model = shown.get(Path("model.safetensors"))
                pairs = [
                    (each[figures], each[Path("model.safetensors")])
                    for each in (self.earlier, self.finished)
                ]
                assert (shown[figures], model) in pairs or run.code == 0, (
                    "the figures are another model's"
                )
            # The last that it noted may not have been renamed yet.
            placed = [note[1] for note in run.notes[:-2] if note[0] == "placed" and note[1:]]
            if saved := [name for name in placed if name.startswith("epoch_")]:
                assert max(shown.keys() & map(Path, [f"epoch_{n}.pth" for n in range(9)])) >= Path(
                    saved[-1]
                ), "a checkpoint is lost"

    def _check_earlier(self, found):
        earlier = self.earlier
        if self.name == "resume":  # which replaces its own checkpoint and config
            assert any(name.suffix == ".pth" for name in _shown(found)), "no checkpoint is left"
            earlier = {
                name: one for name, one in earlier.items() if name.suffix not in (".pth", ".py")
            }
        is_replaced = self.case.last and not _lacking(found, self.finished)
        assert is_replaced or not (lost := _lacking(found, earlier)), f"{lost} are lost"

    def _stop(self, number, kind, rng):
        return number, kind, rng.randrange(self.unbroken.notes.count([kind]))

    def _kill(self, fault, rng):
        name, moment = fault.split()
        number, command = signal.Signals[f"SIG{name}"], self.case.command
        if moment == "clock":
            run = Run(command, self.out)
            time.sleep(rng.uniform(0.05, 1) * self._seconds)
            os.kill(run.pid, number)
        elif moment == "write":  # the system ends it in the middle of the write that passes a limit
            size = rng.randrange(rng.choice(self._sizes))
            run = Run(command, self.out, prepare=lambda: _limit_files(size, signal.SIG_DFL))
        else:
            run = Run(command, self.out, self._stop(number, moment, rng))
        assert run.wait().code in (0, 130 if name == "INT" else -number), run.output
        if moment == "clock" and not run.code:  # the unbroken run had more to import
            self._seconds /= 2
        return run, run.code != 0

    def _fill(self, rng):
        if self._disk:
            filler, room = self._disk / "filler", shutil.disk_usage(self._disk).free
            filler.write_bytes(bytes(max(room - rng.randrange(sum(self._sizes) + 8192), 0)))
            try:
                run = Run(self.case.command, self.out).wait()
            finally:
                filler.unlink()
        else:
            size = rng.randrange(max(self._sizes))
            run = Run(
                self.case.command, self.out, prepare=lambda: _limit_files(size, signal.SIG_IGN)
            ).wait()
        return self._refused(run, str(self.out), "room")

    def _forbid(self, rng):
        paths = [self.out, *self.out.rglob("*")]
        modes = [path.stat().st_mode for path in paths]
        for path, mode in zip(paths, modes, strict=True):
            path.chmod(mode & 0o555)
        try:
            run = Run(self.case.command, self.out, prepare=_obey_permissions).wait()
        finally:
            for path, mode in zip(paths, modes, strict=True):
                path.chmod(mode)
        assert run.code, "it wrote to a read-only folder"
        return self._refused(run, f"Cannot write to the folder {self.out}")

    def _race(self, rng):
        """Hold one run still at some change, while another runs from start to end."""
        first = Run(self.case.command, self.out, self._stop(signal.SIGSTOP, "change", rng))
        os.waitid(os.P_PID, first.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            second, _ = self._refused(Run(self.case.command, self.out).wait(), "Another run is")
        finally:
            os.kill(first.pid, signal.SIGCONT)
            first.wait()
        self._refused(first, "Another run is")
        assert 0 in (first.code, second.code), "each gave way to the other"
        return first, True

    def _refused(self, run, *words):
        message = run.output.rpartition("error: ")[2]
        assert run.code == 0 or (run.code == 1 and all(w in message for w in words)), run.output
        return run, run.code != 0


def _limit_files(size, handler):
    signal.signal(signal.SIGXFSZ, handler)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def _obey_permissions():
    """Give up every capability, so that permissions hold for root too."""
    version_3 = (ctypes.c_uint32 * 2)(0x20080522, 0)
    assert ctypes.CDLL(None).capset(version_3, (ctypes.c_uint32 * 6)()) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", type=Path)
    add("--kills", type=int, default=200, help="how many have to reach their run")
    add("--others", type=int, default=72, help="full disks, second writers and read-only folders")
    add("--seed", type=int, default=0)
    add("--commands", nargs="+", help="(default: all)")
    add("--aimed", action="store_true", help="kill at no time by the clock, so that a seed repeats")
    add("--disk", type=Path, help="a small, empty file system to fill, in place of a size limit")
    args = parser.parse_args()

    reached, failures = Counter(), 0
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory(dir=args.disk) as place:
        home, out = Path(home), Path(place, "out")
        every = cases(args.model.resolve(), home, out)
        trials = [
            Trials(name, every[name], out, home / f"before {name}", args.disk)
            for name in args.commands or every
        ]
        for faults, count in ((AIMED if args.aimed else KILLS, args.kills), (OTHERS, args.others)):
            for number in range(count):
                turn, place = divmod(number, len(trials))
                one, fault = trials[place], faults[(turn + place) % len(faults)]
                try:
                    # A run may end before its fault comes, and that trial does not count.
                    seeds = (f"{args.seed} {fault} {number} {attempt}" for attempt in range(9))
                    assert any(one.attempt(fault, random.Random(seed)) for seed in seeds), (
                        "no fault came"
                    )
                    reached[fault] += 1
                except Exception:
                    failures += 1
                    print(f"FAILED: {one.name}, {fault}, trial {number}\n{traceback.format_exc()}")
    print(*(f"{count:4}  {fault}" for fault, count in reached.items()), sep="\n")
    print(f"{reached.total()} faults did no harm, and {failures} did.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
