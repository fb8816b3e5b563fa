from tilewalk.commands import main

main(prog_name="tilewalk")
