from distq.cli import main

main(prog_name="distq")
