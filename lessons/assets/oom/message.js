// Finds the out-of-memory messages in a pasted log, and reads their numbers. It does not touch the page.
"use strict";

const OomMessage = (() => {
  const UNITS = { bytes: 1, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, TiB: 2 ** 40 };
  const SIZE = String.raw`(\d+(?:\.\d+)?)(bytes|KiB|MiB|GiB|TiB)`;
  const PLACEHOLDER = 2 ** 60; // a driver that does not know a size reports 2 ** 64 bytes
  const LONGEST_MESSAGE = 3000; // in characters, with a list of many processes

  // Every form since PyTorch 1.0, with no spaces. One release spelled "capacity" wrongly.
  const FIELDS = {
    requested: ["Triedtoallocate#", "Requested(?:size)?:#"],
    total: ["totalcapaci?tyof#", "#totalcapacity", "Devicelimit:#"],
    free: ["ofwhich#isfree", "#free[;)]", String.raw`accordingtoCUDA\):#`],
    allocated: ["#isallocatedbyPyTorch", "#alreadyallocated", "Currentlyallocated:#"],
    unused: ["#isreservedbyPyTorchbutunallocated", "#cached"],
    reserved: ["#reservedintotal"],
    thisProcess: ["thisprocesshas#memoryinuse"],
    allowed: ["#allowed", String.raw`memoryfraction\):#`],
    privatePools: ["#allocatedinprivatepools"],
  };
  const START = /(?=Triedtoallocate\d|Allocationondevice|outofmemory\.Alloc)/;
  const FIRST_LINE = /OutOfMemoryError|RuntimeError|Exception\b|(CUDA|HIP|XPU) out|out of memory|Tried to allocate|Allocation on/;
  // In order: if a log has several of these, the earlier one is the cause of the later one.
  const WITHOUT_NUMBERS = [
    ["huge", /morethan1EB/],
    ["mps", /MPSbackendoutofmemory/],
    ["driver", /(CUDA|HIP)error:outofmemory|cudaruntimeerror\(2\)|STATUS_ALLOC_FAILED/],
    ["cpu", /DefaultCPUAllocator|Cannotallocatememory|OOMKilled|oom[-_]kill/],
  ];
  const RAM_RAN_OUT = /(?<![a-zA-Z])(Killed(?![a-z]| by)|MemoryError|SIGKILL|exit ?code\W+(137|-9)\b)/;

  const pattern = (form, flags) => new RegExp(form.replace("#", SIZE), flags);
  const bytesOf = (found) => Number(found.at(-2)) * UNITS[found.at(-1)];
  const squeezed = (text) => text.replace(/[\s│|]/g, ""); // a terminal may wrap a line anywhere

  // The start of `line` that has the form of `head`. Only its numbers, such as a time, may differ.
  function sharedPrefix(head, line) {
    const [wanted, pieces] = [head, line].map((text) => text.slice(0, 300).match(/\d+|\s+|[^]/g) ?? []);
    const form = (piece = "") => (/\d/.test(piece) ? "0" : /\s/.test(piece) ? " " : piece);
    const end = pieces.findIndex((piece, at) => form(piece) !== form(wanted[at]));
    return pieces.slice(0, end < 0 ? undefined : end).join("").match(/^[^]*[\s|│:\]>)]/)?.[0] ?? "";
  }

  // A logger repeats its prefix on each line of a wrapped message. The message's first line shows
  // what the prefix looks like. Left in, its digits would join the message's numbers.
  function withoutPrefixes(text) {
    let [head, distance] = ["", Infinity];
    return text.split(/\r\n|[\r\n]|\\n/).map((whole) => {
      const line = whole.trimStart();
      const start = line.search(FIRST_LINE);
      const rest = line.slice(sharedPrefix(head, line).length);
      // Of "RuntimeError: CUDA out of / memory. Tried to allocate", only the first line is a start.
      const isNew = start >= 0 && (distance > 60 || /Error/.test(line));
      if (isNew) [head, distance] = [line.slice(0, start), line.length - start];
      else distance += rest.length;
      return isNew ? line : rest;
    });
  }

  function numbersOf(text) {
    const numbers = {};
    for (const [name, forms] of Object.entries(FIELDS)) {
      const found = forms.map((form) => text.match(pattern(form))).find(Boolean);
      if (found && (bytesOf(found) < PLACEHOLDER || name === "requested")) numbers[name] = bytesOf(found);
    }
    numbers.processes = [...text.matchAll(pattern(String.raw`Process(\d+)has#memoryinuse`, "g"))]
      .map((found) => ({ id: found[1], bytes: bytesOf(found) }))
      .filter(({ bytes }) => bytes < PLACEHOLDER);
    numbers.gpu = text.match(/(?:GPU|ondevice)(\d+)(?:;|has|would)/)?.[1];
    return numbers;
  }

  /** The numbers of each different message, in order, and the kind of a message that has none. */
  function read(pasted) {
    const plain = pasted.replace(/\x1b?\[[0-9;]+m|\x1b\[m|\[rank\d+\]:/g, "");
    const text = squeezed(withoutPrefixes(plain).join(""));
    const all = text.split(START).filter((part) => part.search(START) === 0 && !text.includes("MPSbackend"));
    const byNumbers = new Map(
      all.map((part) => numbersOf(part.slice(0, LONGEST_MESSAGE))).map((numbers) => [JSON.stringify(numbers), numbers]),
    );
    const kind = WITHOUT_NUMBERS.find(([, words]) => words.test(text))?.[0];
    return { messages: [...byNumbers.values()], other: kind ?? (RAM_RAN_OUT.test(plain) ? "cpu" : undefined) };
  }

  function spell(bytes) {
    const [name, unit] = Object.entries(UNITS).findLast(([, size]) => bytes >= size) ?? ["bytes", 1];
    return unit === 1 ? `${Math.round(bytes)} bytes` : `${(bytes / unit).toFixed(2)} ${name}`;
  }

  return { read, spell };
})();
