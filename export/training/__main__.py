"""For torchrun -m rs_export.training"""

from rs_export.training.cli import main

if __name__ == "__main__":
    main()
