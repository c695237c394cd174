from minitf_train.cli import main

raise SystemExit(main())
