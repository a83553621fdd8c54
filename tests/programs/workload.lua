-- Calls, tables, strings, closures, sorting and coroutines. The argument scales the work.
local scale = tonumber(arg[1] or 1)

local function fib(n) return n < 2 and n or fib(n - 1) + fib(n - 2) end

local function tree(depth) return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) } end
local function nodes(t) return t[1] and 1 + nodes(t[1]) + nodes(t[2]) or 1 end

local function sieve(limit)
  local crossed, count = {}, 0
  for n = 2, limit do
    if not crossed[n] then
      count = count + 1
      for multiple = n * n, limit, n do crossed[multiple] = true end
    end
  end
  return count
end

local function words(count)
  local list, seen, distinct = {}, {}, 0
  for n = 1, count do list[n] = string.format("%x", n * 2654435761 % 65521) end
  table.sort(list, function(a, b) return a < b end)
  for word in table.concat(list, " "):gsub("a", "aa"):gmatch("%w+") do
    if not seen[word] then seen[word], distinct = true, distinct + 1 end
  end
  return distinct
end

local function orbit(steps)
  local x, y, dx, dy = 1.0, 0.0, 0.0, 1.0
  for _ = 1, steps do
    local cube = math.sqrt(x * x + y * y) ^ 3
    dx, dy = dx - x / cube * 0.001, dy - y / cube * 0.001
    x, y = x + dx * 0.001, y + dy * 0.001
  end
  return string.format("%.6f", x)
end

local function generated(count)
  local total = 0
  for n in coroutine.wrap(function() for i = 1, count do coroutine.yield(i) end end) do
    total = total + n
  end
  return total
end

for _ = 1, scale do
  print(fib(25), nodes(tree(13)), sieve(200000), words(8000), orbit(80000), generated(20000))
end
