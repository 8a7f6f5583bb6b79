/** By Go's and Debian's name: what Node.js, conda, GCC and musl call each. */
export const ARCHITECTURES = {
  amd64: { node: 'x64', conda: 'linux-64', gnu: 'x86_64-linux-gnu', musl: 'x86_64-linux-musl' },
  arm64: { node: 'arm64', conda: 'linux-aarch64', gnu: 'aarch64-linux-gnu', musl: 'aarch64-linux-musl' },
} as const;
export type Architecture = keyof typeof ARCHITECTURES;
export const goArch: Architecture = process.arch === 'x64' ? 'amd64' : 'arm64';
