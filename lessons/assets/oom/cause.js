// Finds the cause from a message's numbers. The rule is the one that lesson 23 teaches.
"use strict";

const OomCause = (() => {
  const MIB = 2 ** 20;
  // A message that does not list the processes cannot tell them from CUDA's own memory.
  const USUAL_CUDA_MEMORY = 1024 * MIB;
  // The rest of the step needs memory too, so a request that only just fits is no solution.
  const MARGIN = 0.05;

  const isAtMost = (part, whole) => !(part > whole * 1.01 + 20 * MIB); // the message rounds each size

  function addsUp({ total, free = 0, allocated, unused = 0, reserved, thisProcess, privatePools, processes }) {
    const held = reserved ?? allocated + unused;
    const listed = processes.reduce((sum, { bytes }) => sum + bytes, thisProcess ?? 0);
    const isFull = free < 0.01 * total;
    // On Windows, the driver can lend RAM to a full GPU. The tensors may then exceed the GPU.
    const borrows = isFull && allocated > total && allocated < 16 * total;
    return (
      isAtMost(allocated, held) &&
      isAtMost(privatePools, held) &&
      isAtMost(held, thisProcess) &&
      (borrows || (isAtMost(held + free, total) && isAtMost(listed + free, total)))
    );
  }

  // The GPU's memory, in five parts.
  function divide({ total, free, allocated, unused, reserved, thisProcess, processes }) {
    unused ??= Math.max(reserved - allocated, 0);
    const pytorch = allocated + unused;
    const outside = Math.max(total - free - pytorch, 0);
    // In a container, this process is listed under another number.
    const candidates = processes.map(({ bytes }) => bytes).filter((bytes) => bytes >= pytorch * 0.99);
    const own = thisProcess ?? (candidates.length ? Math.min(...candidates) : undefined);
    const guess = outside < 2 * USUAL_CUDA_MEMORY ? outside : USUAL_CUDA_MEMORY;
    const cuda = Math.min(own === undefined ? guess : Math.max(own - pytorch, 0), outside);
    return { allocated, unused, cuda, others: outside - cuda, free, isGuessed: own === undefined };
  }

  function causes({ requested, total, allowed, privatePools }, { allocated, unused, cuda, others, free }) {
    // For a small tensor, PyTorch asks the driver for more than the tensor needs.
    const asked = requested <= MIB ? 2 * MIB : requested < 10 * MIB ? 20 * MIB : requested;
    if (allowed < total && free >= asked) return { cause: "limit" };
    const needed = requested + MARGIN * total;
    if (free >= needed) return { cause: "unclear" };
    const foreign = cuda < 2 * USUAL_CUDA_MEMORY ? 0 : cuda - USUAL_CUDA_MEMORY; // of another library
    const gaps = Math.min(unused, total - allocated); // gaps in borrowed RAM are no room on the GPU
    const rows = [
      ["fragmentation", gaps, free + gaps],
      ["process", others, free + gaps + others],
      ["outside", foreign, free + gaps + others + foreign],
    ];
    const found = rows.find(([, , room]) => needed <= room)?.[0] ?? "tensors";
    const isInPools = privatePools >= (allocated + unused) / 2 && ["tensors", "fragmentation"].includes(found);
    const also = rows.filter(([name, bytes]) => name !== found && bytes >= MARGIN * total).map(([name]) => name);
    return { cause: isInPools ? "graphs" : found, also };
  }

  /** The name of a section of the page, and for a whole message also the parts of the GPU. */
  function diagnose(numbers) {
    const { requested, total, free, allocated, allowed } = numbers;
    if ([requested, total, allocated].includes(undefined)) return { cause: "incomplete" };
    if (!addsUp(numbers)) return { cause: "inconsistent" };
    if (requested > total) return { cause: "huge" };
    const isWhole = free !== undefined && (numbers.unused ?? numbers.reserved) !== undefined;
    if (isWhole) {
      const parts = divide(numbers);
      return { ...causes(numbers, parts), parts };
    }
    // cudaMallocAsync does not report its gaps, and some Intel GPUs do not report the free memory.
    if (allocated + requested + MARGIN * total > total) return { cause: "tensors" };
    return { cause: allowed < total && allocated + requested > allowed ? "limit" : "partial" };
  }

  return { diagnose };
})();
