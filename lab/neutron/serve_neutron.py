"""Neutron's API, its RPC listeners and its SR-IOV agent, in one process.

Arguments: CONFIG VIEW [AGENT]. AGENT is a script to run in place of the stock
agent's command. The agent reads sysfs from VIEW/sys, and the PF's records of
its VFs from VIEW/PF.json; see nic.ts.
"""

import neutron.cmd.eventlet  # Sets up eventlet, so it comes first.

import json
import runpy
import sys

from neutron import service
from neutron.agent.linux import ip_lib
from neutron.cmd.eventlet.plugins import sriov_nic_neutron_agent
from neutron.common import config
from neutron.plugins.ml2.drivers.mech_sriov.agent import eswitch_manager
from neutron_lib import context
from neutron_lib.plugins import directory
from oslo_config import cfg
from oslo_messaging._drivers import impl_fake
from oslo_serialization import jsonutils
from oslo_service import loopingcall


def pass_messages_through_json():
    """A broker turns tuples and sets into lists, which Neutron relies on."""
    send = impl_fake.FakeDriver._send

    def through_json(self, target, ctxt, message, *rest, **options):
        message = jsonutils.loads(jsonutils.dumps(message))
        reply = send(self, target, ctxt, message, *rest, **options)
        return jsonutils.loads(jsonutils.dumps(reply))

    impl_fake.FakeDriver._send = through_json


def replace_the_agents_view(view):
    sysfs = eswitch_manager.PciOsWrapper
    for path in ("DEVICE_PATH", "PCI_PATH", "NUMVFS_PATH"):
        setattr(sysfs, path, view + getattr(sysfs, path))

    def get_vfs(link):
        with open(f"{view}/{link.name}.json") as records:
            macs = json.load(records)
        return {vf: {"mac": mac, "link_state": 0} for vf, mac in enumerate(macs)}

    ip_lib.IpLinkCommand.get_vfs = get_vfs
    ip_lib.IpLinkCommand.set_vf_feature = lambda link, feature: None


def report_an_open_vswitch_agent():
    """Only its heartbeat, which is all that binding a switchdev port needs."""
    state = {
        "agent_type": "Open vSwitch agent",
        "binary": "neutron-openvswitch-agent",
        "host": cfg.CONF.host,
        "topic": "N/A",
        "configurations": {"bridge_mappings": {"physnet1": "br-physnet1"}},
    }

    def beat():
        admin = context.get_admin_context()
        directory.get_plugin().create_or_update_agent(admin, dict(state))

    loopingcall.FixedIntervalLoopingCall(beat).start(interval=20)


config_file, view, *agent = sys.argv[1:]
sys.argv[1:] = ["--config-file", config_file]
pass_messages_through_json()
replace_the_agents_view(view)

config.register_common_config_options()
config.init(sys.argv[1:])
config.set_config_defaults()
service.serve_wsgi(service.NeutronApiService)
directory.get_plugin().start_rpc_listeners()
directory.get_plugin().start_rpc_state_reports_listener()
report_an_open_vswitch_agent()

if agent:
    runpy.run_path(agent[0], run_name="__main__")
else:
    sriov_nic_neutron_agent.main()
