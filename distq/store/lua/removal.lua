-- A key that an operator takes out of a partition's queue also leaves its lines.
-- include store/lua/line.lua
function hooks.removed(key)
  local claim = load_claim(key)
  set_wait(key, claim, nil)
  save_claim(key, claim)
end

table.insert(finishers, 1, close_books)
