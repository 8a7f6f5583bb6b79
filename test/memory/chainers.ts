// What programs that chain a plugin do to the runtime's config folder, after their installers' source.
// A folder has `names()`, `read(name)`, `write(name, list)` and `remove(name)`.

const without = (list, { type }) => ({ ...list, plugins: list.plugins.filter((one) => one.type !== type) });
const movedToEnd = (list, plugin) => ({ ...list, plugins: [...without(list, plugin).plugins, plugin] });
const has = (list, { type }) => list.plugins.some((one) => one.type === type);

/** At its start it picks the first file. From then on it watches only that one, and cleans only that one. */
export function istio(folder, plugin) {
  let file;
  const edit = async (change) => {
    if ((await folder.names()).includes(file)) await folder.write(file, change(folder.read(file)));
  };
  return {
    install: async () => {
      [file] = await folder.names();
      await edit((list) => movedToEnd(list, plugin));
    },
    watch: () => edit((list) => (has(list, plugin) ? list : movedToEnd(list, plugin))),
    uninstall: () => edit((list) => without(list, plugin)),
  };
}

/** It moves its plugin to the end of every file, again at each change, and cleans them all. */
export function linkerd(folder, plugin) {
  const edit = async (change) => {
    for (const name of await folder.names()) await folder.write(name, change(folder.read(name)));
  };
  const install = () => edit((list) => movedToEnd(list, plugin));
  return { install, watch: install, uninstall: () => edit((list) => without(list, plugin)) };
}

/** At each start it copies the first file and appends its plugin, whether or not that is there already. */
export function copyingChainer(folder, plugin) {
  const file = '05-copy.conflist';
  return {
    install: async () => {
      const list = folder.read((await folder.names())[0]);
      await folder.write(file, { ...list, plugins: [...list.plugins, plugin] });
    },
    watch: async () => {},
    uninstall: async () => folder.remove(file),
  };
}
