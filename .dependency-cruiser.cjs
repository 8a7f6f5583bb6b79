/* oxlint-disable typescript/no-unsafe-call, typescript/no-unsafe-argument -- untyped CommonJS */
// swc parses `using`, but its visitor throws on it. The declarators are those of a `const`.
const { Visitor } = require('@swc/core/Visitor.js');
const visitor = Visitor.prototype;
const visitStatement = Reflect.get(visitor, 'visitStatement');
visitor.visitStatement = function (statement) {
  if (statement.type !== 'UsingDeclaration') return visitStatement.call(this, statement);
  this.visitVariableDeclarators(statement.decls);
  return statement;
};

// An import points down this list: never up, and never sideways within a row.
const rows = [
  ['cli'],
  ['install'],
  ['agent', 'controller'],
  ['validation'],
  ['features'],
  ['pods', 'ipam'],
  ['engine', 'cni', 'admission', 'kinds'],
  ['linux', 'kube', 'kubelet'],
  ['runtime'],
  ['model'],
];

const layering = rows.flatMap((row, depth) =>
  row.map((folder) => ({
    name: `${folder}-imports-downward`,
    severity: 'error',
    from: { path: `^src/${folder}/` },
    to: { path: '^src/', pathNot: `^src/(${[folder, ...rows.slice(depth + 1).flat()].join('|')})/` },
  })),
);

module.exports = {
  forbidden: [
    ...layering,
    {
      name: 'halves-stay-apart',
      comment: "A node half imports no feature's cluster half, and the other way round.",
      severity: 'error',
      from: { path: '^src/features/[^/]+/(node|cluster)[/.]' },
      to: { path: '^src/features/[^/]+/(node|cluster)[/.]', pathNot: '^src/features/[^/]+/$1[/.]' },
    },
    {
      name: 'features-come-from-the-list',
      comment: 'Outside src/features, definitions and halves are reached through src/features/index.ts.',
      severity: 'error',
      from: { path: '^src/(?!features/)' },
      to: { path: '^src/features/[^/]+/(feature|doctor|node|cluster)[/.]' },
    },
    {
      name: 'roles-name-no-feature',
      severity: 'error',
      from: { path: '^src/(agent|controller|validation|install)/' },
      to: { path: '^src/features/[^/]+/' },
    },
    { name: 'no-cycles', severity: 'error', from: {}, to: { circular: true } },
    { name: 'resolvable', severity: 'error', from: {}, to: { couldNotResolve: true } },
    { name: 'ships-alone', severity: 'error', from: { path: '^src/' }, to: { path: '^(lab|test|bench)/' } },
    {
      name: 'model-is-pure',
      severity: 'error',
      from: { path: '^src/model/' },
      to: { dependencyTypes: ['core'], pathNot: '^(node:)?(crypto|util)$' },
    },
  ],
  options: {
    parser: 'swc',
    doNotFollow: { path: 'node_modules' },
    exclude: { path: '\\.test\\.ts$' },
    enhancedResolveOptions: { exportsFields: ['exports'], conditionNames: ['import', 'node', 'default'] },
  },
};
