from tilewalk.commands import main

if __name__ == "__main__":  # the server's helper processes load this file again
    main(prog_name="tilewalk")
