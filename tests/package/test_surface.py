"""Holds the shared library's exports, and the doc comments, to the names that the public headers declare."""

import json
import shutil

import pytest
from checkout import BUILD, ROOT, output_of

INCLUDE = ROOT / "include"
SCOPES = {"NamespaceDecl", "CXXRecordDecl", "EnumDecl", "ClassTemplateDecl"}


def parse(header):
    """The declarations of namespace nibblas, as Clang sees them."""
    if not shutil.which("clang++"):
        pytest.skip("clang++ is not on the PATH")
    dump = ["-Xclang", "-ast-dump=json", "-Xclang", "-ast-dump-filter=nibblas"]
    text = output_of("clang++", "-std=c++20", "-xc++", "-fsyntax-only", f"-I{INCLUDE}", *dump, header)
    return json.loads("[" + text.replace("\n}\n{", "\n},\n{") + "]")


def public_names(scope):
    access = "private" if scope.get("tagUsed") == "class" else "public"
    for node in scope.get("inner", []):
        if node["kind"] == "AccessSpecDecl":
            access = node["access"]
        elif node["kind"].endswith("Decl") and access != "private" and not node.get("isImplicit"):
            yield node
            if node["kind"] in SCOPES:
                yield from public_names(node)


def declared_in(header):
    return [node for space in parse(header) for node in public_names(space)]


def has(node, kind):
    return any(child["kind"] == kind for child in node.get("inner", []))


def undocumented(header):
    return [node["name"] for node in declared_in(header) if not has(node, "FullComment")]


@pytest.mark.parametrize("header", sorted(INCLUDE.glob("nibblas/*.h")), ids=lambda header: header.name)
def test_each_header_stands_alone_and_documents_every_name(header):
    assert undocumented(header) == []


def test_a_missing_comment_is_seen(tmp_path):
    header = tmp_path / "sample.h"
    header.write_text("""namespace nibblas {
        /// Told.
        struct Told { int field; };
        enum class Kind { told, ///< Told.
                          value };
        void function();
        /// Told.
        class Closed { int hidden; public: void method(); };
    }""")
    assert undocumented(header) == ["field", "Kind", "value", "function", "method"]


def test_the_shared_library_exports_the_public_functions_and_nothing_else():
    declared = declared_in(INCLUDE / "nibblas" / "nibblas.h")
    functions = {
        node["mangledName"]
        for node in declared
        if node["kind"] == "FunctionDecl" and not has(node, "CompoundStmt")
    }
    what_a_catch_needs = {f"_ZT{part}N7nibblas5ErrorE" for part in "ISV"}
    exported = output_of(
        "nm", "--dynamic", "--defined-only", "--format=just-symbols", BUILD / "src/libnibblas.so"
    )
    assert set(exported.split()) == functions | what_a_catch_needs
