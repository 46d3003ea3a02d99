// What the other scripts share. A form's fields can hide its own properties (a filter may be named
// "dataset"), so attributes are read by getAttribute.
const byId = (id) => document.getElementById(id);
const data = (element, name) => element?.getAttribute(`data-${name}`) ?? null;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

function made(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const ticked = document.querySelector(".sweeps label:has(:checked)");
if (ticked) ticked.parentNode.scrollTop = ticked.offsetTop - ticked.parentNode.offsetTop;
if (byId("viewer")) SwaggerUIBundle({ url: "/openapi.json", dom_id: "#viewer", validatorUrl: null, deepLinking: true });
