// The end of what had been printed once the current event had run.
import { byId, element, tail } from "./dom.js";
import { onChange, view } from "./view.js";

const MOST_CHARACTERS = 20000;
const MOST_WRITES = 200;

function showOutput() {
  const { recording, position } = view;
  const pieces = [];
  let room = MOST_CHARACTERS;
  let n = recording.output.findLastIndex(([at]) => at <= position);
  for (; n >= 0 && room > 0 && pieces.length < MOST_WRITES; n--) {
    const [at, byEvent, isError, text] = recording.output[n];
    const piece = element("span", isError ? "error" : "", tail(text, room));
    piece.classList.toggle("marked", at === position && byEvent === 1);
    pieces.push(piece);
    room -= text.length;
  }
  if (n >= 0 || room < 0 || recording.outputTruncated) {
    pieces.push(element("span", "aside", "(earlier output is not shown)\n"));
  }
  const output = byId("output");
  output.replaceChildren(...pieces.reverse());
  output.scrollTop = output.scrollHeight;
}

export const buildOutput = () => onChange(showOutput);
