// Posts a file of actuals, after a dry run has counted what it would change.
(() => {
  const form = formOf("actuals");
  const chooser = form.querySelector("[type=file]");
  const anyway = form.querySelector("[type=checkbox]");
  const settings = [...form.querySelectorAll("[name]")];
  let file, checked;

  function address() {
    const url = routeOf(form);
    for (const { name, value, dataset } of settings) {
      for (const part of "list" in dataset ? value.split(",") : [value]) if (part.trim()) url.searchParams.append(name, part.trim());
    }
    return url.href;
  }
  // One dry run and one key for each file and settings, so that a Save that is tried again is stored once.
  function check() {
    if (checked?.url === address()) return checked;
    anyway.checked = false;
    const mine = (checked = { url: address(), key: newKey(), post: sendFile(`${address()}&dry_run=true`, file) });
    mine.post.catch(() => (mine.url = null));
    return mine;
  }
  const matches = (post) => post.added + post.changed + post.unchanged > 0;
  const noMatch = () => `No row of ${file.name} matches a run on this dataset. Check its ids, or tick “${anyway.parentElement.textContent}”.`;
  const preview = previewer(form, async () => {
    const post = await check().post;
    const counts = ["added", "changed", "unchanged", "unmatched"].map((name) => `${post[name].toLocaleString("en")} ${name}`);
    return [matches(post) ? `${file.name} would give ${counts.join(", ")}.` : noMatch(), ...(post.notes ?? [])].join(" ");
  });

  form.addEventListener("reset", () => (file = checked = undefined));
  // So that choosing a corrected file again counts as a change. The choice returns if none is made.
  chooser.addEventListener("click", () => (chooser.value = ""));
  chooser.addEventListener("cancel", () => {
    const chosen = new DataTransfer();
    if (file) chosen.items.add(file);
    chooser.files = chosen.files;
  });
  form.addEventListener("change", ({ target }) => {
    if (target === chooser && chooser.files.length) {
      if (file) for (const field of settings) field.value = "";
      [file, checked] = [chooser.files[0], undefined];
    }
    if (file && target !== anyway) preview();
  });
  onSubmit(form, async () => {
    if (!file) throw new Error("Choose a file first.");
    const [sent, { url, key, post }] = [file, check()];
    if (!matches(await post) && !anyway.checked) throw new Error(noMatch());
    await sendFile(url, sent, { "Idempotency-Key": key });
    // A run drops the choices in its address, such as the revision that this post has just outdated.
    await leave(document.getElementById("acting")?.dataset.page);
  });
})();
