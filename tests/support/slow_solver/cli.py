from fedrs_server import cli
from fedrs_server.editions import solving
from tests.support.processes import wait_until


def main(arguments, program):
    solve = solving.solve

    def solve_slowly(resources, *rest):
        print("Solving", flush=True)
        wait_until(lambda: resources.folder.withdrawn.stations)
        return solve(resources, *rest)

    solving.solve = solve_slowly
    cli.main(arguments, program)
