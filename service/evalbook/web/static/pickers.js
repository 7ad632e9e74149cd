// Back restores what was last picked or typed, though the page shows what its address says.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) document.querySelectorAll("form.picker, form.search").forEach((form) => form.reset());
});
