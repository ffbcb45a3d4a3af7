from rungauge.cli import main

main()
