"use strict";
// Strings only ever become text nodes, so no name from the host can become markup.
function html(tag, classes, ...children) {
  const node = document.createElement(tag);
  node.className = classes;
  node.append(...children.filter(Boolean));
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function fill(id, children, whenEmpty) {
  const place = document.getElementById(id);
  const selection = getSelection();
  if (!selection.isCollapsed && place.contains(selection.anchorNode)) return; // being copied
  if (!children.length && whenEmpty) children = [html("p", "quiet", whenEmpty)];
  place.replaceChildren(...children);
}

const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const count = (value) => value.toLocaleString("en");
const words = (name) => name.replaceAll("_", " ");
const clock = (time) => new Date(time * 1000).toLocaleTimeString("en-GB");
