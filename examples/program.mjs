// Answers the conformance protocol in JavaScript, with nothing but Node.js.
//
//   truepose conformance run --command "node examples/program.mjs"

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

class Refusal extends Error {}

const dot = (a, b) => a.reduce((sum, each, i) => sum + each * b[i], 0);
const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];
const transpose = (m) => m[0].map((_, column) => m.map((row) => row[column]));
const apply = (m, vector) => m.map((row) => dot(row, vector));
const multiply = (a, b) => a.map((row) => apply(transpose(b), row));
const add = (a, b, sign = 1) => a.map((each, i) => each + sign * b[i]);

function matrixFromWxyz(quat) {
  const length = Math.hypot(...quat);
  if (length < 1e-8) return null;
  const [w, x, y, z] = quat.map((each) => each / length);
  return [
    [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
    [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
    [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
  ];
}

const matrixFromXyzw = ([x, y, z, w]) => matrixFromWxyz([w, x, y, z]);

function rowsOfTum(path) {
  const lines = readFileSync(path, "utf8").split("\n").map((line) => line.trim());
  return lines.filter((line) => line && !line.startsWith("#")).map((line) => line.split(/\s+/).map(Number));
}

const operations = {
  declare: () => ({ name: "JavaScript example", operations: Object.keys(operations), rules: ["schema.type"] }),

  matrix_from_quat_wxyz: ({ quat_wxyz }) => matrixFromWxyz(quat_wxyz),
  matrix_from_quat_xyzw: ({ quat_xyzw }) => matrixFromXyzw(quat_xyzw),
  rotate_vector: ({ quat_wxyz, vector }) => apply(matrixFromWxyz(quat_wxyz), vector),
  rotation_6d_from_quat_wxyz: ({ quat_wxyz }) => transpose(matrixFromWxyz(quat_wxyz)).slice(0, 2).flat(),
  display_position: ({ position_m: [x, y, z], ground_y_m }) => [x, -z, y - ground_y_m],
  host_time_from_body: ({ time_s, first_tracker_host_us }) => time_s.map((each) => first_tracker_host_us / 1e6 + each),

  change_basis({ new_from_old: turn, position_m, rotation }) {
    if (dot(turn[0], cross(turn[1], turn[2])) < 0) throw new Refusal("a reflection is not a rotation");
    return { position_m: apply(turn, position_m), rotation: multiply(turn, rotation) };
  },

  tracker_pose: ({ position_m, rotation, mount_position_m, mount_rotation }) => ({
    position_m: add(position_m, apply(rotation, mount_position_m)),
    rotation: multiply(rotation, mount_rotation),
  }),

  joint_pose({ position_m, rotation, mount_position_m, mount_rotation }) {
    const joint = multiply(rotation, transpose(mount_rotation));
    return { position_m: add(position_m, apply(joint, mount_position_m), -1), rotation: joint };
  },

  heading_from_head({ world_from_tracker, mount_rotation }) {
    const [x, , z] = apply(multiply(world_from_tracker, transpose(mount_rotation)), [0, 0, 1]);
    return Math.atan2(x, z);
  },

  load_tum({ path }) {
    const rows = rowsOfTum(path);
    return {
      time_s: rows.map((row) => row[0]),
      position_m: { sensor: rows.map((row) => row.slice(1, 4)) },
      rotation: { sensor: rows.map((row) => matrixFromXyzw(row.slice(4))) },
    };
  },

  check_tum: ({ path }) => (rowsOfTum(path).flat().some(Number.isNaN) ? [{ rule: "schema.type", severity: "error" }] : []),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, operation, input } = JSON.parse(line);
  try {
    console.log(JSON.stringify({ id, output: operations[operation](input) }));
  } catch (error) {
    console.log(JSON.stringify({ id, [error instanceof Refusal ? "refused" : "error"]: error.message }));
  }
}
