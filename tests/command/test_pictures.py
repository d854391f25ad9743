"""What `parton inspect` draws."""

import json
import re
import shutil
import unittest
from html.parser import HTMLParser
from xml.etree import ElementTree

from case import BUILD, INPUT, CommandCase

SPLIT = ["--backend", "hpu", "--option", "exclude=Pooling"]
SVG = "{http://www.w3.org/2000/svg}"
needs_graphviz = unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")


def labels(svg, kind):
    groups = ElementTree.fromstring(svg).iter(SVG + "g")
    return [[t.text for t in g.iter(SVG + "text")] for g in groups if g.get("class") == kind]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.attributes = []
        self.texts = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes += [name for name, _ in attrs]

    def handle_data(self, data):
        self.texts.append(data)


class PicturesTest(CommandCase):
    def write_chain(self, links):
        nodes = [{"op": "null", "name": "x", "inputs": []}]
        nodes += [
            {"op": op, "name": name, "inputs": [[i, 0]]} for i, (op, name) in enumerate(links)
        ]
        graph = {"nodes": nodes, "heads": [[len(links), 0]]}
        (self.folder / "chain.json").write_text(json.dumps(graph))

    def test_dot_has_shapes_boxes_and_reasons(self):
        dot = self.parton("inspect", "nét", *INPUT, *SPLIT, "--dot")
        self.assertEqual(re.findall(r'label="(hpu: \w+)"', dot), ["hpu: hpu_1", "hpu: hpu_0"])
        self.assertIn(r"data\n(2, 2, 4, 4)", dot)
        self.assertRegex(dot, r'label="Pooling[^"]*not on hpu: [^"]*exclude')
        self.assertEqual(dot.count("not on"), 1)
        self.assertEqual(dot.count(" -> "), 7)

    def test_an_export_is_drawn_as_it_was_partitioned(self):
        self.parton("optimize", "nét", *INPUT, *SPLIT, "--output", "fast")
        self.assertEqual(
            self.parton("inspect", "fast", *INPUT, "--dot"),
            self.parton("inspect", "nét", *INPUT, *SPLIT, "--dot"),
        )
        self.assertIn("give --input", self.parton("inspect", "fast", "--dot"))

    @needs_graphviz
    def test_each_backend_has_a_colour(self):
        self.write_chain([(op, f"n{i}") for i, op in enumerate(["relu", "exp", "relu", "exp"])])
        backends = ["--library", BUILD / "tests/plugins/sloppy.so", "--backend", "sloppy"]
        backends += ["--backend", "hpu"]
        svg = self.parton("inspect", "chain.json", "--input", "x=8", *backends, "--svg")
        colours = {}
        for box in ElementTree.fromstring(svg).iter(SVG + "g"):
            if box.get("class") == "cluster":
                backend = box.find(SVG + "text").text.split(":")[0]
                colours.setdefault(backend, set()).add(box.find(SVG + "path").get("fill"))
        self.assertEqual([len(fills) for fills in colours.values()], [1, 1])
        self.assertNotEqual(colours["hpu"], colours["sloppy"])

    @needs_graphviz
    def test_the_page_is_offline_and_shows_times(self):
        files = ["--html", "page.html", "--svg", "image.svg"]
        self.assertEqual(self.parton("inspect", "nét", *INPUT, *SPLIT, "--profile", *files), "")
        page = Page((self.folder / "page.html").read_text())
        self.assertFalse({"src", "href", "xlink:href"} & set(page.attributes))
        self.assertEqual(page.tags.count("section"), 8)
        self.assertIn("Left out (1)", page.texts)
        nodes = labels((self.folder / "image.svg").read_text(), "node")
        shares = [re.fullmatch(r"\S+ ms, (\S+)%", lines[-1]) for lines in nodes]
        self.assertGreaterEqual(len([share for share in shares if share]), 3)

    @needs_graphviz
    def test_names_stay_text(self):
        names = ['a"]; x -> y; "', "\\N \\G \\", "</script><b>&lt;", "{{details}}", "名前 $(id)"]
        self.write_chain([("relu", name) for name in names] + [("<i>", "é" * 50_000)])
        drawn = labels(self.parton("inspect", "chain.json", "--svg"), "node")
        self.assertEqual([lines[1] for lines in drawn if lines[0] == "relu"], names)
        page = Page(self.parton("inspect", "chain.json", "--html"))
        self.assertEqual(page.tags.count("script"), 1)
        self.assertFalse({"b", "i"} & set(page.tags))
        self.assertLessEqual({*names, "é" * 50_000}, set(page.texts))

    def test_what_cannot_be_drawn_is_explained(self):
        error = self.parton("inspect", "nét", "--svg", "a.svg", status=1, env={"PATH": "/nowhere"})
        self.assertIn("install the package graphviz", error)
        self.assertFalse((self.folder / "a.svg").exists())
        self.assertIn("add --dot", self.parton("inspect", "nét", *INPUT, *SPLIT, status=2))
        self.assertIn("only one", self.parton("inspect", "nét", "--dot", "--svg", status=2))
        self.assertIn("--input", self.parton("inspect", "nét", "--dot", "--profile", status=2))


if __name__ == "__main__":
    unittest.main()
