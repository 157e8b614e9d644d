<?php

// Stands in for the Redis Object Cache plugin's drop-in, with the same keys and values.
// WordPress makes the functions for many keys at once out of these.

function wp_cache_init(): void
{
    $redis = new Redis();
    $redis->connect(WP_REDIS_HOST, WP_REDIS_PORT);
    $GLOBALS['wp_object_cache'] = (object) [
        'redis' => $redis,
        'seen' => [],
        'site' => $GLOBALS['blog_id'],
        'global_groups' => [],
        'local_groups' => [],
    ];
}

function redis_key(int|string $name, string $group): string
{
    global $wp_object_cache, $table_prefix;
    $site = in_array($group, $wp_object_cache->global_groups) ? '' : $wp_object_cache->site;
    $parts = [is_multisite() ? $site : trim($table_prefix, '_'), $group ?: 'default', $name];
    return implode(':', str_replace(':', '-', $parts));
}

function redis_for(string $group): ?Redis
{
    global $wp_object_cache;
    return in_array($group, $wp_object_cache->local_groups) ? null : $wp_object_cache->redis;
}

function wp_cache_get($name, $group = '', $force = false, &$found = null): mixed
{
    global $wp_object_cache;
    $key = redis_key($name, $group);
    $bytes = $wp_object_cache->seen[$key] ?? redis_for($group)?->get($key) ?? false;
    $found = $bytes !== false;
    return $found ? maybe_unserialize($wp_object_cache->seen[$key] = $bytes) : false;
}

function wp_cache_set($name, $value, $group = '', $seconds = 0): bool
{
    global $wp_object_cache;
    $key = redis_key($name, $group);
    $wp_object_cache->seen[$key] = (string) maybe_serialize($value);
    redis_for($group)?->set($key, $wp_object_cache->seen[$key], $seconds ? ['ex' => $seconds] : []);
    return true;
}

function wp_cache_add($name, $value, $group = '', $seconds = 0): bool
{
    wp_cache_get($name, $group, false, $found);
    return !$found && wp_cache_set($name, $value, $group, $seconds);
}

function wp_cache_delete($name, $group = ''): bool
{
    global $wp_object_cache;
    $key = redis_key($name, $group);
    unset($wp_object_cache->seen[$key]);
    return (bool) redis_for($group)?->del($key);
}

function wp_cache_flush(): bool
{
    global $wp_object_cache;
    $wp_object_cache->seen = [];
    return $wp_object_cache->redis->flushDb();
}

function wp_cache_switch_to_blog($site): void
{
    $GLOBALS['wp_object_cache']->site = (int) $site;
}

function wp_cache_add_global_groups($groups): void
{
    array_push($GLOBALS['wp_object_cache']->global_groups, ...(array) $groups);
}

function wp_cache_add_non_persistent_groups($groups): void
{
    array_push($GLOBALS['wp_object_cache']->local_groups, ...(array) $groups);
}

function wp_cache_close(): bool
{
    return true;
}
