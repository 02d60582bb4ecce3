"""The workings of `execute_code`: starting a script, and answering its calls to other tools."""
