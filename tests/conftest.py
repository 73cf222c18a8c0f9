"""Its presence lets every folder of tests import checkout.py."""
