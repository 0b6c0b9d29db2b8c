from rankband_cli.main import main

main(prog_name="rankband")
