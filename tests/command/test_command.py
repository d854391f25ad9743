"""The parton command, from outside."""

import csv
import json
import os
import resource
import shutil
import struct
import subprocess
import unittest
import zipfile
from unittest import mock

from case import BUILD, INPUT, CommandCase

SLOPPY = BUILD / "tests/plugins/sloppy.so"


def cap_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


def write_npy(file, code, shape, values, order="<", fortran=False):
    header = (
        f"{{'descr': '{order}{code}', 'fortran_order': {fortran}, 'shape': {shape}}}\n".encode()
    )
    data = struct.pack(f"{order}{len(values)}{dict(f8='d', i8='q', u2='H')[code]}", *values)
    file.write_bytes(b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + data)


def read_floats(archive, name, count):
    return struct.unpack(f"<{count}f", zipfile.ZipFile(archive).read(f"{name}.npy")[-4 * count :])


class CommandTest(CommandCase):
    def test_optimize_then_run_gives_the_same_outputs(self):
        self.parton("run", "nét", *INPUT, "--output", "plain.npz")
        first = ["--backend", "hpu", "--option", "exclude=Pooling", "--option", "winograd=false"]
        second = ["--backend", "hpu", "--option", "dedup_subgraph=true"]
        report = self.parton(
            "optimize", "nét-symbol.json", *INPUT, *first, *second, "--output", "fast"
        )
        self.assertIn("claimed 5 of 6 nodes in 2 subgraphs", report)
        self.assertIn("claimed 1 of 3 nodes in 1 subgraph", report)
        nodes = json.loads((self.folder / "fast-symbol.json").read_text())["nodes"]
        winograd = [node["attrs"]["__option_winograd__"] for node in nodes if node["op"] != "null"]
        self.assertEqual(winograd, ["false", "True", "false"])

        self.parton(
            "run", "fast", *INPUT, "--output", "fast.npz", "--static-alloc", "--static-shape"
        )
        plain, fast = (
            read_floats(self.folder / f"{name}.npz", "output0", 6) for name in ("plain", "fast")
        )
        for expected, actual in zip(plain, fast, strict=True):
            self.assertAlmostEqual(expected, actual, places=4)
        self.assertIn("hpu_2 (hpu): 1 x Pooling", self.parton("inspect", "fast"))

    def test_inputs_take_the_type_of_the_model(self):
        nodes = [
            {"op": "null", "name": "x", "inputs": []},
            {"op": "square", "name": "y", "inputs": [[0, 0]]},
        ]
        (self.folder / "square.json").write_text(json.dumps({"nodes": nodes, "heads": [[1, 0]]}))
        for code in ("f8", "i8"):
            write_npy(self.folder / "x.npy", code, (2,), [3, -4])
            self.assertEqual(
                self.parton("run", "square.json", "--input", "x=x.npy"),
                "output0: float32 (2,) [9, 16]\n",
            )
        write_npy(self.folder / "x.npy", "i8", (1,), [2**24 + 1])
        self.assertIn(
            "cannot hold", self.parton("run", "square.json", "--input", "x=x.npy", status=1)
        )

    def test_inputs_in_any_order_give_the_same_outputs(self):
        outputs = set()
        for code, order, fortran in [("f8", "<", False), ("f8", ">", True), ("u2", ">", True)]:
            values = [i % 2 * 16 + i // 2 % 4 * 4 + i // 8 if fortran else i for i in range(32)]
            write_npy(self.folder / "größe.npy", code, (1, 2, 4, 4), values, order, fortran)
            outputs.add(self.parton("run", "nét", "--input", "data=größe.npy"))
        self.assertEqual(len(outputs), 1)

    def write_graph_with_an_unknown_end(self):
        nodes = [
            {"op": "null", "name": "a", "inputs": []},
            {"op": "null", "name": "b", "inputs": []},
            {"op": "elemwise_sub", "name": "difference", "inputs": [[0, 0], [1, 0]]},
            {"op": "null", "name": "label", "inputs": []},
            {"op": "MoonOutput", "name": "loss", "inputs": [[2, 0], [3, 0]]},
        ]
        (self.folder / "g.json").write_text(json.dumps({"nodes": nodes, "heads": [[4, 0]]}))

    def write_npz(self, file, **arrays):
        with zipfile.ZipFile(self.folder / file, "w") as archive:
            for name, value in arrays.items():
                write_npy(self.folder / "one.npy", "f8", (1,), [value])
                content = (self.folder / "one.npy").read_bytes()
                archive.writestr(
                    f"{name}.npy", content if value else content.replace(b"<f8", b"|O8")
                )

    def test_one_file_gives_all_inputs_and_a_graph_can_end_early(self):
        self.write_graph_with_an_unknown_end()
        self.write_npz("lr=0.1.npz", b=3, notes=0, a=10, label=0)
        model = ["g.json", "--input", "lr=0.1.npz", "--output-node", "difference"]
        self.assertEqual(self.parton("run", *model), "output0: float32 (1,) [7]\n")
        self.write_npz("other.npz", arr_0=4)
        self.assertIn("[6]", self.parton("run", *model, "--input", "b=other.npz"))
        self.assertIn("difference_output  float32 (1,)", self.parton("inspect", *model))
        self.parton("bench", *model, "--seconds", "0", "--via", "env")
        self.assertIn("MoonOutput", self.parton("run", "g.json", "--input", "a=1", status=1))
        self.assertIn(
            "did you mean 'difference'", self.parton("run", *model[:4], "diference", status=1)
        )

    def test_an_array_of_another_name_is_no_input(self):
        self.write_npz("labels.npz", labels=1)
        for source, problem in (
            ("data=", "none is named 'data'"),
            ("", "none has the name of an input"),
        ):
            text = self.parton("run", "nét", "--input", f"{source}labels.npz", status=1)
            self.assertIn(f"1 array (labels), and {problem}", text)

    def test_via_leaves_no_file_when_it_is_killed(self):
        scratch = self.folder / "scratch"
        scratch.mkdir()
        # The transport starts the other side, which gets the whole request, and then kills both.
        transport = "sh -c '{ cat; sleep 1; kill -KILL 0; } | \"$@\"' transport"
        command = [
            BUILD / "tools/parton",
            "bench",
            "nét",
            *INPUT,
            "--seconds",
            "60",
            "--via",
            transport,
        ]
        settings = os.environ | {"TMPDIR": str(scratch)}
        done = subprocess.run(command, cwd=self.folder, env=settings, start_new_session=True)
        self.assertEqual((done.returncode, list(scratch.iterdir())), (-9, []))

    def test_any_epoch_is_found_and_random_parameters_are_a_choice(self):
        expected = self.parton("run", "nét", *INPUT)
        (self.folder / "nét-0042.params").rename(self.folder / "nét-123456.params")
        (self.folder / "nét-9999.params").write_text("an older epoch")
        self.assertEqual(self.parton("run", "nét", *INPUT), expected)
        first, second = (self.parton("run", "nét", *INPUT, "--params", "random") for _ in range(2))
        self.assertEqual(first, second)
        self.assertNotEqual(first, expected)

    @unittest.skipIf("ASAN_OPTIONS" in os.environ, "a sanitizer reserves more address space")
    def test_huge_claims_are_refused_and_deep_graphs_run_in_4_gib(self):
        def write_chain(length):
            link = ',{{"op":"negative","name":"n","inputs":[[{},0]]}}'.format
            nodes = '{"op":"null","name":"x","inputs":[]}' + "".join(map(link, range(length)))
            (self.folder / "big.json").write_text(f'{{"nodes":[{nodes}],"heads":[[{length},0]]}}')

        def run(source, status=1):
            args = ["run", "big.json", "--input", f"x={source}", "--threads", "2"]
            return self.parton(*args, status=status, preexec_fn=cap_address_space, env=environment)

        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # Each maps a buffer.
        write_npy(self.folder / "x.npy", "f8", (1,), [3])
        write_chain(100_001)
        self.assertEqual(run("x.npy", status=0), "output0: float32 (1,) [-3]\n")
        write_npy(self.folder / "huge.npy", "f8", (2**40,), [3])
        self.assertIn("huge.npy: it is cut short", run("huge.npy"))
        write_chain(1_000_000)
        self.assertIn("big.json: it has more than the limit of 1000000 nodes", run("x.npy"))
        os.truncate(self.folder / "big.json", 5 << 30)
        self.assertIn("big.json: it has 5368709120 bytes, more than the limit", run("x.npy"))

    def test_a_backend_that_a_partitioned_file_leaves_nothing_is_warned_of(self):
        self.parton("optimize", "nét", *INPUT, "--backend", "hpu", "--output", "a")
        for model, backend, warns in (
            ("a", "cpu", True),
            ("a", "hpu", False),
            ("nét", "cpu", False),
        ):
            command = [BUILD / "tools/parton", "run", model, *INPUT, "--backend", backend]
            done = subprocess.run(
                command, cwd=self.folder, capture_output=True, text=True, check=True
            )
            self.assertEqual("subgraphs stay on 'hpu'" in done.stderr, warns)
        self.assertIn("it is a folder", self.parton("run", self.folder, *INPUT, status=1))

    def test_flatten_writes_a_plain_graph_with_the_same_outputs(self):
        split = ["--backend", "hpu", "--option", "exclude=Pooling"]
        self.assertIn(
            "2 subgraphs", self.parton("optimize", "nét", *INPUT, *split, "--output", "a")
        )
        self.parton("optimize", "a", *INPUT, "--flatten", "--output", "flat")

        def operators(prefix):
            nodes = json.loads((self.folder / f"{prefix}-symbol.json").read_text())["nodes"]
            return [node["op"] for node in nodes if node["op"] != "null"]

        self.assertEqual(operators("a"), ["_CachedOp", "Pooling", "_CachedOp"])
        self.assertEqual(operators("flat"), operators("nét"))
        self.assertEqual(self.parton("run", "flat", *INPUT), self.parton("run", "nét", *INPUT))

    def quantize_with_samples(self):
        """As NumPy saves them by default, and more than fill two batches."""
        write_npy(self.folder / "a.npy", "f8", (5, 2, 4, 4), [i % 23 / 22 for i in range(160)])
        with zipfile.ZipFile(self.folder / "samples.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(self.folder / "a.npy", "arr_0.npy")
        return ["--backend", "quantize", "--option", "calibration=samples.npz", "--backend", "hpu"]

    def test_a_quantized_export_runs_without_its_samples(self):
        backends = self.quantize_with_samples()
        report = self.parton("optimize", "nét", *INPUT, *backends, "--output", "small")
        for part in ("rewrote 2 nodes", "largest errors", "on 5 samples", "'hpu' claimed"):
            self.assertIn(part, report)
        self.parton("run", "nét", *INPUT, *backends, "--output", "direct.npz")
        (self.folder / "samples.npz").unlink()
        self.assertIn("samples.npz", self.parton("run", "nét", *INPUT, *backends, status=1))
        self.parton("run", "small", *INPUT, "--output", "small.npz")
        self.parton("run", "nét", *INPUT, "--output", "plain.npz")
        plain, direct, small = (
            read_floats(self.folder / f"{name}.npz", "output0", 8)
            for name in ("plain", "direct", "small")
        )
        self.assertEqual(small, direct)
        self.assertNotEqual(small, plain)
        for actual, exact in zip(small, plain, strict=True):
            self.assertAlmostEqual(actual, exact, delta=0.03 * max(map(abs, plain)))

    def test_a_quantized_model_is_drawn_and_profiled_elsewhere(self):
        backends = self.quantize_with_samples()
        self.assertIn("_quantized_dense", self.parton("inspect", "nét", *INPUT, *backends, "--dot"))
        elsewhere = ["--via", "env -C /", "--runs", "1"]
        profile = self.parton("profile", "nét", *INPUT, *backends[:4], *elsewhere)
        self.assertIn("_quantized_convolution", profile)

    def test_help_has_examples_and_mistyped_names_get_suggestions(self):
        self.assertRegex(self.parton("--version"), r"^parton \d+\.\d+\.\d+\n$")
        for command in [
            "run",
            "optimize",
            "bench",
            "profile",
            "inspect",
            "backends",
            "ops",
            "check-backend",
        ]:
            self.assertIn(f"\n  parton {command}", self.parton("--help"))
            self.assertIn(f"Examples:\n  parton {command}", self.parton(command, "--help"))
        for status, words, meant in (
            (2, ["rnu", "nét"], "run"),
            (2, ["optimise", "nét", *INPUT], "optimize"),
            (2, ["--verison"], "--version"),
            (2, ["run", "nét", *INPUT, "--bakend", "hpu"], "--backend"),
            (2, ["optimize", "nét", *INPUT, "--ouptut=x"], "--output"),
            (1, ["run", "nét", *INPUT, "--backend", "hup"], "hpu"),
            (1, ["run", "nét", *INPUT, "--backend", "hpu", "--option", "winogard=0"], "winograd"),
            (1, ["run", "nét", "--input", "dtaa=2x2x4x4"], "data"),
            (1, ["inspect", "nét", "--input", "dtaa=2x2x4x4"], "data"),
        ):
            self.assertIn(f"did you mean '{meant}'?", self.parton(*words, status=status))

    def test_piped_output_has_no_colour_or_progress(self):
        for words in (["run"], ["bench", "--seconds", "0"], ["profile"], ["inspect"]):
            command = [BUILD / "tools/parton", words[0], "nét", *INPUT, *words[1:]]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, check=True)
            self.assertNotRegex(done.stdout, rb"[\x1b\r]")
            self.assertEqual(done.stderr, b"")

    def test_bench_prints_json(self):
        result = json.loads(
            self.parton("bench", "nét", *INPUT, "--json", "--seconds", "0", "--threads", "3")
        )
        self.assertEqual(result["threads"], 3)
        self.assertTrue(0 < result["min_ms"] <= result["median_ms"] <= result["max_ms"])

    def test_bench_takes_the_time_evaluators_settings(self):
        settings = ["--number", "3", "--repeat", "2", "--min-repeat-ms", "0"]
        result = json.loads(self.parton("bench", "nét", *INPUT, "--json", *settings))
        self.assertEqual((result["number"], result["repeat"]), (3, 2))

    def test_profile_in_every_format(self):
        profile = ["profile", "nét", *INPUT, "--backend", "hpu", "--runs", "2"]
        metrics = ["--metric", "os::page_faults", "--metric", "no::such"]
        report = json.loads(self.parton(*profile, *metrics, "--json", "--trace", "trace.json"))
        (fused,) = (row for row in report["rows"] if row["op"] == "Convolution")
        self.assertEqual((fused["backend"], len(fused["nodes"])), ("hpu", 3))
        self.assertIsNone(fused["metrics"]["no::such"])
        self.assertGreaterEqual(fused["metrics"]["os::page_faults"], 0)
        self.assertAlmostEqual(sum(row["share"] for row in report["rows"]), 1)
        self.assertIn("partitioning", report["preparation_us"])
        events = json.loads((self.folder / "trace.json").read_text())["traceEvents"]
        self.assertEqual(sum(e["cat"] == "forward" for e in events), 2 * len(report["rows"]))
        rows = list(csv.DictReader(self.parton(*profile, "--csv", "--each-alone").splitlines()))
        self.assertEqual([row["name"] for row in rows], [row["name"] for row in report["rows"]])
        self.assertGreater(float(rows[0]["alone_us"]), 0)
        self.assertIn("direct convolution + BatchNorm + relu", self.parton(*profile))
        self.assertRegex(self.parton(*profile, "--compare", "cpu"), r"hpu us +cpu us")
        self.parton(*profile, "--repeat", "3", status=2)

    def test_profile_dumps_values_and_finds_the_first_nan(self):
        self.assertIn("every value is finite", self.parton("profile", "nét", *INPUT, "--find-nan"))
        write_npy(self.folder / "x.npy", "f8", (2, 2, 4, 4), [float("nan")] * 64)
        debug = ["--input", "data=x.npy", "--backend", "hpu", "--find-nan", "--dump", "all.npz"]
        text = self.parton("profile", "nét", *debug)
        self.assertIn("conv0_fwd_output (Convolution)", text)
        self.assertIn("its input 0 is not finite", text)
        self.assertIn("pool0_fwd_output.npy", zipfile.ZipFile(self.folder / "all.npz").namelist())

    def test_via_sends_everything_through_the_transports_streams(self):
        write_npy(self.folder / "x; $(y).npy", "f8", (2, 2, 4, 4), range(64))
        # Like ssh: another folder, a greeting, pipes, and a shell that reads the words again.
        via = ["--via", "sh -c 'cd /; echo welcome; cat | eval \"$*\" | cat' transport"]
        model = ["nét", "--input", "data=x; $(y).npy", "--backend", "hpu", "--threads", "3"]
        result = json.loads(self.parton("bench", *model, "--json", "--seconds", "0", *via))
        self.assertEqual(result["threads"], 3)
        report = json.loads(self.parton("profile", *model, "--json", "--trace", "t.json", *via))
        self.assertIn("Convolution", [row["op"] for row in report["rows"]])
        self.assertIn("traceEvents", json.loads((self.folder / "t.json").read_text()))
        for file, more in (("here.npz", []), ("there.npz", via)):
            self.parton("profile", *model, "--dump", file, *more)
        here, there = (
            read_floats(self.folder / f"{name}.npz", "dense0_fwd_output", 6)
            for name in ("here", "there")
        )
        self.assertEqual(here, there)
        self.assertIn("'hpuu'", self.parton("bench", *model, "--backend", "hpuu", *via, status=1))
        self.assertIn("no result", self.parton("bench", *model, "--via", "false", status=1))
        cut = ["--via", "sh -c '\"$@\" | head -c 40' transport"]
        self.assertIn("cut short", self.parton("bench", *model, "--seconds", "0", *cut, status=1))

    def test_processes_share_the_recipe_cache(self):
        cache = self.folder / "cache"
        attrs = {"kernel": "(3, 3)", "num_filter": "16", "no_bias": "True"}
        nodes = [
            {"op": "null", "name": "data", "inputs": []},
            {"op": "null", "name": "weight", "inputs": []},
            {"op": "Convolution", "name": "y", "attrs": attrs, "inputs": [[0, 0], [1, 0]]},
        ]
        graph = {"nodes": nodes, "arg_nodes": [0, 1], "heads": [[2, 0]]}
        (self.folder / "wide-symbol.json").write_text(json.dumps(graph))
        model = ["wide", "--input", "data=1x16x8x8", "--params", "random"]
        command = [BUILD / "tools/parton", "run", *model, "--backend", "hpu", "--option", "tune=1"]

        def run_together(count):
            settings = {**os.environ, "PARTON_RECIPE_CACHE": str(cache)}
            started = [
                subprocess.Popen(command, cwd=self.folder, env=settings, stdout=subprocess.PIPE)
                for _ in range(count)
            ]
            outputs = {process.communicate()[0].decode() for process in started}
            self.assertEqual([process.returncode for process in started], [0] * count)
            return outputs

        run_together(4)
        (entry,) = cache.iterdir()
        choice = entry.read_bytes()
        self.assertEqual(len(run_together(2)), 1)
        self.assertEqual(entry.read_bytes(), choice)
        entry.write_bytes(choice[:-1] + b"9")
        run_together(2)
        self.assertEqual(list(cache.iterdir()), [entry])
        self.assertIn(entry.read_bytes()[-1:], (b"0", b"2", b"4"))

    def test_bf16_conversion_needs_only_the_environment(self):
        def report(value, status=0):
            with mock.patch.dict(os.environ, PARTON_BF16_CONVERSION=value):
                optimize = ["optimize", "nét", *INPUT, "--backend", "hpu", "--output", "out"]
                return self.parton(*optimize, status=status)

        self.assertNotIn("bfloat16", report("0"))
        self.assertIn("convolution in bfloat16", report("1"))
        for end in ("\n", "\r\n", "\r"):
            (self.folder / "policy").write_text(
                "\ufeff# Convolution\nFullyConnected\n", newline=end
            )
            self.assertIn("dense in bfloat16", report("policy"))
            self.assertNotIn("convolution in bfloat16", report("policy"))
        (self.folder / "policy").write_text("# Convolution\n")
        self.assertIn("a file that lists operators", report("policy", status=1))
        self.assertIn("must be 0, 1 or a file", report("yes", status=1))

    def test_inspect_gives_inputs_shapes_and_operators(self):
        text = self.parton("inspect", "nét", *INPUT)
        self.assertIn(
            "inputs:\n  data  float32 (2, 2, 4, 4)\noutputs:\n  dense0_fwd_output  float32 (2, 3)",
            text,
        )
        self.assertIn("1  Convolution", text)
        (self.folder / "nét-0042.params").unlink()
        self.assertIn("inputs:\n  data\noutputs", self.parton("inspect", "nét"))

    def test_lists(self):
        self.assertIn("elemwise_add  also _add, _plus, _Plus", self.parton("ops"))
        text = self.parton("backends", "--library", SLOPPY)
        for part in ("hpu: ", "winograd (bool, default 'True')", "sloppy", "dedup_subgraph"):
            self.assertIn(part, text)

    def test_a_device_is_listed_and_its_recipes_serve_other_processes(self):
        plugin = ["--library", SLOPPY.with_stem("storing")]
        self.assertIn("  storing:1 is a mock device\n", self.parton("backends", *plugin))
        partition = ["nét", *INPUT, *plugin, "--backend", "storing:1"]
        self.parton("optimize", *partition, "--store-recipes", "--output", "out")
        compiled = self.parton("run", "out", *INPUT, *plugin)
        loaded = self.parton("run", "out", *INPUT, *plugin, "--recipes", "out-recipes.npz")
        self.assertEqual(compiled, "compiling\n" + loaded)
        with mock.patch.dict(os.environ, PARTON_RECIPE_CACHE=str(self.folder / "cache")):
            self.assertEqual(self.parton("run", *partition), compiled)
            self.assertEqual(self.parton("run", *partition), loaded)
        compared = self.parton("profile", *partition, "--compare", "storing:0")
        self.assertIn("total", compared)

    def test_every_backend_of_a_plugin_is_found_beside_broken_plugins(self):
        plugins = self.folder / "plugins"
        plugins.mkdir()
        for name in ("several", "throwing", "no_entry"):
            shutil.copy(SLOPPY.with_stem(name), plugins)
        (plugins / "cut.so").write_bytes(SLOPPY.read_bytes()[:5000])
        (plugins / "second_of_two.so").write_text("not a library")
        shutil.copy(SLOPPY, self.folder)
        with mock.patch.dict(os.environ, PARTON_BACKEND_PATH=str(plugins)):
            listed = self.parton("backends")
            for line in ("first_of_two$", "second_of_two$", "hpu: ", "cut: unavailable: .*short"):
                self.assertRegex(listed, f"(?m)^{line}")
            self.assertNotIn("several", listed)
            for name in ("first_of_two", "second_of_two"):
                optimize = ["optimize", "nét", *INPUT, "--backend", name, "--output", "out"]
                self.assertIn("in 1 subgraph", self.parton(*optimize))
                imported = [BUILD / "tools/parton", "run", self.folder / "out", *INPUT]
                warnings = subprocess.run(imported, capture_output=True, check=True).stderr
                self.assertEqual(warnings, b"")
            for name, message in (
                ("throwing", "no licence found"),
                ("several", "these plugins cannot be loaded: cut, no_entry, throwing"),
                ("../sloppy", "unknown backend"),
                (str(self.folder / "sloppy"), "unknown backend"),
            ):
                run = ["run", "nét", *INPUT, "--backend", name]
                self.assertIn(message, self.parton(*run, status=1))

    def test_check_backend_passes_ours_and_fails_a_wrong_one(self):
        self.assertRegex(
            self.parton("check-backend", "hpu", "--graphs", "5"), r"; 0 of \d+ cases failed"
        )
        wrong = ["check-backend", "sloppy", "--library", SLOPPY, "--graphs", "0"]
        self.parton(*wrong, "--option", "correct=true")
        self.assertIn("does not agree", self.parton(*wrong, "--output", "bad", status=1))
        prefix = str(min((self.folder / "bad").glob("*-symbol.json"))).removesuffix("-symbol.json")
        replay = ["run", prefix, "--input", f"data0={prefix}-data0.npy", "--library", SLOPPY]
        self.assertIn(
            "differs", self.parton(*replay, "--backend", "sloppy", "--option", "verify=1", status=1)
        )

    def test_failures_exit_with_1_and_one_message(self):
        for args, message in [
            (["absent", *INPUT], "absent-symbol.json: cannot open"),
            (["nét"], "data (no --input was given)"),
            (["nét", "--input", "image=1x2x4x4"], "no input 'image'"),
            (["nét", "--input", "data=1x3x4x4"], "conv0_fwd: Convolution"),
            (["nét", "--input", "data=absent.npy"], "absent.npy"),
            (["nét", *INPUT, "--backend", "hpuu"], "did you mean 'hpu'"),
            (["nét", *INPUT, "--backend", "hpu", "--option", "fast=1"], "unknown option 'fast'"),
            (["nét", *INPUT, "--static-shape"], "needs static_alloc"),
            (["nét", *INPUT, "--params", "nét-symbol.json"], "swapped"),
            (["nét-0042.params", *INPUT], "nét-0042.params: it holds arrays"),
            (["nét", *INPUT, "--library", "absent.so"], "absent.so"),
            (["nét", *INPUT, "--output", "absent/out.npz"], "cannot write"),
        ]:
            self.assertIn(message, self.parton("run", *args, status=1))
        (self.folder / "nét-0042.params").unlink()
        self.assertIn("no parameter file", self.parton("run", "nét", *INPUT, status=1))

    def test_wrong_usage_exits_with_2(self):
        for args in [
            [],
            ["walk"],
            ["run"],
            ["run", "nét", "--input", "data"],
            ["run", "nét", *INPUT, "--option", "a=1", "--backend", "hpu"],
            ["run", "nét", *INPUT, "--backend", "hpu", "--option", "a"],
            ["run", "nét", *INPUT, "--threads", "0"],
            ["optimize", "nét", *INPUT],
        ]:
            self.assertIn("--help", self.parton(*args, status=2))
        self.assertIn("Exit status", self.parton("--help"))


if __name__ == "__main__":
    unittest.main()
