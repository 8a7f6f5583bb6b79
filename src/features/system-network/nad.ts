export const DRIVER_NAME = 'system-network';

/** A NAD with this annotation serves no Pod of another namespace, whatever that namespace is granted. */
export const PRIVATE_ANNOTATION = 'patchbay.dev/own-namespace-only';
