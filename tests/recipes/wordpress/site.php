<?php

// Each line of input is a request: [constants, the site's path, a PHP expression].
// The reply is a line too: [the expression's value, what it printed].
// Each runs in a process of its own, as under a web server, so that only Redis remembers anything.

do {
    $request = fgets(STDIN) ?: exit;
    $child = pcntl_fork();
} while ($child && pcntl_wait($status) && $status === 0);
if ($child) {
    exit(1);
}

[$constants, $_SERVER['REQUEST_URI'], $expression] = json_decode($request, true);
array_map('define', array_keys($constants), $constants);
$_SERVER += ['HTTP_HOST' => 'localhost', 'SERVER_NAME' => 'localhost', 'REMOTE_ADDR' => '127.0.0.1'];
$_SERVER['REQUEST_METHOD'] = 'GET';
$table_prefix = 'wp_';

// No request and no mail may leave.
require ABSPATH . 'wp-includes/plugin.php';
add_filter('pre_http_request', fn () => new WP_Error('blocked'));
add_filter('pre_wp_mail', fn () => false);

require ABSPATH . 'wp-settings.php';

$install = function (): void {
    require_once ABSPATH . 'wp-admin/includes/upgrade.php';
    wp_install('Site', 'admin', 'admin@example.com', true);
};

$install_network = function () use ($wpdb): void {
    require_once ABSPATH . 'wp-admin/includes/upgrade.php';
    foreach ($wpdb->tables('ms_global') as $name => $table) {
        $wpdb->$name = $table;
    }
    install_network();
    populate_network(1, 'localhost', 'admin@example.com', 'Network');
};

ob_start();
echo json_encode([eval("return $expression;"), ob_get_clean()], JSON_THROW_ON_ERROR), "\n";
