// How the agent reaches the chart's DaemonSet that runs wireguard-go apart from it.

export const LAUNCHER = 'patchbay-wireguard-go';
/** Where wireguard-go always puts its control sockets. */
export const SOCKET_FOLDER = '/var/run/wireguard';
/** Under the agent's run folder. The launcher sees it as `SOCKET_FOLDER`. */
export const LAUNCHER_FOLDER = 'overlay/wireguard-go';
/** A FIFO in that folder. The launcher has it open only while it runs no wireguard-go, and reads a link's name. */
export const LAUNCHER_FIFO = 'start';
