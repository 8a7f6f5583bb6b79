#!/usr/bin/env python3
"""Neutron's SR-IOV agent, able to see a VF whose link is inside a Pod.

Run this in place of neutron-sriov-nic-agent, with the same arguments and the
same Python. It changes none of Neutron's files.

The stock agent counts a VF as in use when sysfs has no virtfnN/net folder,
as with vfio-pci. A kernel VF that moved to a Pod's network namespace leaves
that folder in place and empty, so its port would stay DOWN.
"""

import importlib
import importlib.metadata
import os
import sys

PACKAGE = "neutron.plugins.ml2.drivers.mech_sriov.agent"

# Patchbay's controller looks for this key in the agent's reported state.
MARK = "patchbay_sees_pod_vfs"


def count_pod_vfs_as_assigned(sysfs):
    stock = sysfs.is_assigned_vf_direct

    def is_assigned_vf_direct(cls, dev_name, vf_index):
        if stock(dev_name, vf_index):
            return True
        try:
            return not os.listdir(cls.PCI_PATH % (dev_name, vf_index))
        except FileNotFoundError:
            # Its driver was unbound just now; the next scan decides.
            return False

    sysfs.is_assigned_vf_direct = classmethod(is_assigned_vf_direct)


def report_the_fix(agent):
    stock = agent.daemon_loop

    def daemon_loop(self):
        self.agent_state["configurations"][MARK] = True
        return stock(self)

    agent.daemon_loop = daemon_loop


def stock_main():
    for entry in importlib.metadata.distribution("neutron").entry_points:
        if entry.name == "neutron-sriov-nic-agent":
            return entry.load()
    sys.exit("This Python's Neutron has no neutron-sriov-nic-agent.")


def main():
    # Loaded first: the stock entry point sets up eventlet before any import.
    run = stock_main()
    manager = importlib.import_module(PACKAGE + ".eswitch_manager")
    agent = importlib.import_module(PACKAGE + ".sriov_nic_agent")
    count_pod_vfs_as_assigned(manager.PciOsWrapper)
    report_the_fix(agent.SriovNicSwitchAgent)
    return run()


if __name__ == "__main__":
    sys.exit(main())
