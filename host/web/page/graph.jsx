// A team's dependencies. Each work stands to the right of all that it needs.
import { Badge, Empty, Link } from "./parts.jsx";
import { count, stateOf } from "./words.js";

const [WIDTH, HEIGHT, ACROSS, DOWN] = [176, 52, 232, 66];

function placesOf(works) {
  const byId = new Map(works.map((work) => [work.workId, work]));
  const needsOf = (id) =>
    byId
      .get(id)
      .dependencies.map((each) => each.workId)
      .filter((each) => byId.has(each));
  const [depths, columns, places] = [new Map(), [], new Map()];
  function depthOf(id) {
    if (!depths.has(id)) {
      depths.set(id, Math.max(-1, ...needsOf(id).map(depthOf)) + 1);
      (columns[depths.get(id)] ??= []).push(id);
    }
    return depths.get(id);
  }
  // By id, so that a work keeps its place when its state changes.
  [...byId.keys()].sort().forEach(depthOf);
  // Each goes as level as it can with what it needs, so that few lines cross.
  const levelOf = (id) => needsOf(id).reduce((sum, each, _, all) => sum + places.get(each).y / all.length, 0);
  let height = 0;
  columns.forEach((ids, column) => {
    let free = 0;
    for (const id of ids.sort((a, b) => levelOf(a) - levelOf(b))) {
      const y = Math.max(free, levelOf(id));
      places.set(id, { x: column * ACROSS, y });
      height = Math.max(height, (free = y + DOWN));
    }
  });
  return { places, width: columns.length * ACROSS - ACROSS + WIDTH, height };
}

export function Graph({ id, works }) {
  const needed = new Set(works.flatMap((work) => work.dependencies.map((each) => each.workId)));
  const linked = works.filter((work) => work.dependencies.length || needed.has(work.workId));
  if (!linked.length) return <Empty>No work depends on another.</Empty>;
  const { places, width, height } = placesOf(linked);
  const edges = linked.flatMap((work) =>
    work.dependencies
      .filter((each) => places.has(each.workId))
      .map((each) => {
        const [from, to] = [places.get(each.workId), places.get(work.workId)];
        const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
        return (
          <>
            <path class={each.requires} d={`M${x1} ${y1}C${x1 + 35} ${y1} ${x2 - 35} ${y2} ${x2} ${y2}`} />
            <path d={`M${x2 - 6} ${y2 - 4}l6 4l-6 4`} />
          </>
        );
      }),
  );
  return (
    <>
      <p class="dim">
        A solid line needs an accepted result; a dashed one, only a produced interface.
        {linked.length < works.length &&
          ` Not drawn: ${count(works.length - linked.length, "independent work")}.`}
      </p>
      <div class="graph">
        <svg width={width} height={height} aria-hidden="true">
          {edges}
        </svg>
        {linked.map((work) => {
          const { x, y } = places.get(work.workId);
          const needs = work.dependencies.map((each) => each.workId).join(", ");
          return (
            <Link
              key={work.workId}
              class="card"
              to={["work", id, work.workId]}
              title={needs && `Needs ${needs}`}
              style={{ left: `${x}px`, top: `${y}px`, width: `${WIDTH}px`, height: `${HEIGHT}px` }}
            >
              <b>{work.workId}</b>
              <small class="dim">
                <Badge state={stateOf(work)} /> {work.owner}
              </small>
            </Link>
          );
        })}
      </div>
    </>
  );
}
