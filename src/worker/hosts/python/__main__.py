from parkes_host.host import main

main()
