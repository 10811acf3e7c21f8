from proxy.commands.cli import main

main()
