-- register: tie the partition to an API server, and with a generation, to one watcher.
-- Request bridge (kubernetes or shadow; absent just to look), generation
-- Reply   {bridge, generation}; nothing is written if the bridge is another
-- A write that names another generation is refused: its watcher was replaced, or Redis has lost
-- writes and single events must not be taken for the whole hub.
if request.bridge and (meta.bridge or request.bridge) == request.bridge then
  set_meta("bridge", request.bridge)
  set_meta("generation", request.generation or meta.generation or "")
end
return { bridge = meta.bridge, generation = meta.generation }
