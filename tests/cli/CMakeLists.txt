# These tests are Python: `NIBBLAS_BUILD=<build folder> pytest tests/cli`.
