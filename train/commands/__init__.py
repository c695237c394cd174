"""What each `minitf` command does. These import torch, so cli.py loads one only after it has read the flags."""
