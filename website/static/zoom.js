// A click opens a figure at its full size, which a phone needs.
document.addEventListener("click", ({ target }) => {
  if (target.matches("article img") && !target.closest("a")) location.href = target.src;
});
