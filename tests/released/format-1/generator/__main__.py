"""Writes the fixtures with the code of the released commit. The README beside them says how to run it."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

COMMIT = "4ed0d416285b7ff257b196833db772322f4324c7"
FIXTURES = Path(__file__).resolve().parents[1]


def write_json(name, value):
    """One line for each entry of each section."""
    sections = (
        f"{json.dumps(section)}: {{\n" + ",\n".join(f"  {json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        for section, entries in value.items()
    )
    (FIXTURES / name).write_text("{" + "\n},\n".join(sections) + "\n}}\n")


def main(checkout):
    def git(*arguments):
        return subprocess.check_output(["git", "-C", checkout, *arguments], text=True).split()

    if git("rev-parse", "HEAD") != [COMMIT] or git("diff", "--name-only", "HEAD"):
        sys.exit(f"{checkout} is not a clean checkout of {COMMIT}")
    sys.path[:0] = [str(checkout), str(checkout / "sdk"), str(checkout / "bench")]
    import databases
    import records

    write_json("records.json", records.samples())
    write_json("schema.json", records.schema())
    write_json("manifest.json", databases.write(FIXTURES))
    with zipfile.ZipFile(FIXTURES / "sdk.zip", "w") as archive:
        for name in git("ls-files", "sdk/orbit_sdk", "sdk/examples"):
            entry = zipfile.ZipInfo(name.removeprefix("sdk/"))
            archive.writestr(entry, (checkout / name).read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Give the path of a checkout of the released commit.")
    main(Path(sys.argv[1]).resolve())
