"""gather_licences.py ENVIRONMENT FOLDER PACKAGE...: copies the licence texts of conda packages into a folder."""

import json
import shutil
import sys
from pathlib import Path


def main(environment: str, folder: str, *packages: str) -> None:
    records = [json.loads(path.read_text()) for path in Path(environment, "conda-meta").glob("*.json")]
    unpacked = {record["name"]: record["extracted_package_dir"] for record in records}
    for package in packages:
        shutil.copytree(Path(unpacked[package], "info/licenses"), Path(folder, "third-party", package))


if __name__ == "__main__":
    main(*sys.argv[1:])
