// The vendored libraries are plain scripts, which define `dagre` and `uPlot`.

import type * as Dagre from "@dagrejs/dagre";
import "uplot";

declare global {
  const dagre: typeof Dagre;
}
