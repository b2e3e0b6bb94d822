-- Has wrk POST one body again and again.
-- Arguments: the body's file, the length of its JSON, and a connection's mean pause in milliseconds.

function init(args)
  wrk.method = "POST"
  wrk.body = assert(io.open(args[1], "rb")):read("*a")
  wrk.headers["Inference-Header-Content-Length"] = args[2]
  local pause = tonumber(args[3])
  -- wrk takes a faster path when there is no such function.
  if pause > 0 then
    delay = function() return math.random(0, 2 * pause) end
  end
end
