-- Returns 1 if readers act on the filter's denials now.
local filter = bloom.read()
return filter and filter.state == bloom.BUILT and filter.trusted >= now() and 1 or 0
