from portable_gemm.cli.main import main

main()
