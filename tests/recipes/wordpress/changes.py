"""Changes by SQL: what each is, a PHP expression that shows it, and its statements. {p} is the site's table prefix."""

POST = "INSERT INTO {p}posts (ID, post_type, post_title, post_name, post_date, post_date_gmt, post_parent) VALUES "
COMMENT = "INSERT INTO {p}comments (comment_ID, comment_post_ID, comment_content, comment_date_gmt) VALUES "
OPTION = "INSERT INTO {p}options (option_name, option_value, autoload) VALUES "

SITE_ROWS = [
    *(f"DELETE FROM {{p}}{table}" for table in ("posts", "postmeta", "comments", "term_relationships")),
    POST + "(101, 'post', 'Apples', 'apples', '2020-01-10', '2020-01-10', 0)",
    POST + "(102, 'post', 'Pears', 'pears', '2020-02-10', '2020-02-10', 0)",
    POST + "(103, 'post', 'Plums', 'plums', '2020-03-10', '2020-03-10', 0)",
    POST + "(201, 'page', 'About', 'about', '2020-01-01', '2020-01-01', 0)",
    POST + "(202, 'page', 'Staff', 'staff', '2020-01-01', '2020-01-01', 201)",
    "INSERT INTO {p}terms (term_id, name, slug) VALUES (11, 'Fruit', 'fruit'), (12, 'Red', 'red'), (13, 'Raw', 'raw')",
    "INSERT INTO {p}term_taxonomy (term_taxonomy_id, term_id, taxonomy, count) VALUES"
    " (21, 11, 'category', 1), (22, 12, 'post_tag', 1), (23, 13, 'link_category', 1)",
    "INSERT INTO {p}term_relationships (object_id, term_taxonomy_id) VALUES (101, 21), (101, 22)",
    COMMENT + "(31, 101, 'Crisp', '2020-04-01'), (32, 102, 'Soft', '2020-04-02')",
    OPTION + "('shop:banner', 'Sale', 'no')",
    "INSERT INTO {p}links (link_id, link_name) VALUES (41, 'Orchard')",
]
USER_ROWS = [
    "INSERT INTO wp_users (ID, user_login, user_nicename, user_email) VALUES (7, 'ann', 'ann', 'Ann@example.com')",
    "INSERT INTO wp_usermeta (user_id, meta_key, meta_value)"
    " VALUES (7, 'wp_capabilities', 'a:1:{{s:6:\"author\";b:1;}}')",
]

FEED = "[wp('feed=rss2'), do_feed()]"
CALENDAR = "[wp('m=202001'), get_calendar()]"
PARENTS = "(new WP_Query('post_type=page&fields=id=>parent'))->posts"
ANN = "[get_user_by('login', 'ann'), get_user_by('email', 'Ann@example.com'), get_user_by('slug', 'ann')]"


def query(arguments: str) -> str:
    return f"(new WP_Query('{arguments}'))->posts"


ON_A_SITE = [
    ("a post's title", FEED, "UPDATE {p}posts SET post_title = 'Quinces' WHERE ID = 101"),
    (
        "a new post",
        f"[{FEED}, wp_get_archives(), get_lastpostdate('gmt'), get_lastpostdate('blog', 'post')]",
        POST + "(104, 'post', 'Figs', 'figs', '2020-05-10', '2020-05-10', 0)",
    ),
    ("a post's date", CALENDAR, "UPDATE {p}posts SET post_date = '2020-01-20' WHERE ID = 101"),
    (
        "the last edit",
        "get_lastpostmodified('gmt')",
        "UPDATE {p}posts SET post_modified_gmt = '2021-01-01' WHERE ID = 103",
    ),
    ("a deleted post", f"[get_post(104), {FEED}, wp_count_posts()]", "DELETE FROM {p}posts WHERE ID = 104"),
    ("a page's slug", "get_page_by_path('about/team')", "UPDATE {p}posts SET post_name = 'team' WHERE ID = 202"),
    (
        "a page's parent",
        # Only the second time are the parents taken from their own keys.
        f"[{PARENTS}, {PARENTS}]",
        "UPDATE {p}posts SET post_parent = 0 WHERE ID = 202",
    ),
    ("a new page", "get_all_page_ids()", POST + "(203, 'page', 'Jobs', 'jobs', '2020-01-02', '2020-01-02', 0)"),
    (
        "a post's meta",
        f"[get_post_meta(101, 'price'), {query('meta_key=price')}]",
        "INSERT INTO {p}postmeta (post_id, meta_key, meta_value) VALUES (101, 'price', '3')",
    ),
    ("an autoloaded option", FEED, "UPDATE {p}options SET option_value = 'Shop' WHERE option_name = 'blogname'"),
    (
        "another option",
        "get_option('shop:banner')",
        "UPDATE {p}options SET option_value = 'Closed' WHERE option_name = 'shop:banner'",
    ),
    ("an option that was missing", "get_option('currency')", OPTION + "('currency', 'EUR', 'no')"),
    ("the week's start", CALENDAR, "UPDATE {p}options SET option_value = 0 WHERE option_name = 'start_of_week'"),
    (
        "a term's name",
        f"[{FEED}, get_term_by('name', 'Crop', 'category')]",
        "UPDATE {p}terms SET name = 'Crop' WHERE term_id = 11",
    ),
    (
        "a term's count",
        "[get_term(12), get_tags('fields=ids')]",
        "UPDATE {p}term_taxonomy SET count = 0 WHERE term_id = 12",
    ),
    (
        "a term's meta",
        "[get_term_meta(11, 'icon'), get_terms(['taxonomy' => 'category', 'meta_key' => 'icon'])]",
        "INSERT INTO {p}termmeta (term_id, meta_key, meta_value) VALUES (11, 'icon', 'leaf')",
    ),
    (
        "a tag put on a post",
        f"[get_the_tags(102), {query('tag=red')}]",
        "INSERT INTO {p}term_relationships (object_id, term_taxonomy_id) VALUES (102, 22)",
    ),
    (
        "a tag made a category",
        "[get_the_tags(102), get_the_category(102)]",
        "UPDATE {p}term_taxonomy SET taxonomy = 'category' WHERE term_id = 12",
    ),
    (
        "a term deleted with its relationships",
        "[get_the_category(101), get_term(12)]",
        "DELETE t, x, r FROM {p}terms t JOIN {p}term_taxonomy x USING (term_id)"
        " JOIN {p}term_relationships r USING (term_taxonomy_id) WHERE term_id = 12",
    ),
    ("a comment's text", "get_comment_text(31)", "UPDATE {p}comments SET comment_content = 'Tart'"),
    (
        "a new comment",
        "[get_comments('post_id=101'), wp_count_comments(), get_lastcommentmodified('gmt')]",
        COMMENT + "(33, 101, 'Sweet', '2020-06-01')",
    ),
    (
        "a comment's meta",
        "[get_comment_meta(31, 'stars'), get_comments('meta_key=stars&fields=ids')]",
        "INSERT INTO {p}commentmeta (comment_id, meta_key, meta_value) VALUES (31, 'stars', '5')",
    ),
    (
        "a post withdrawn with its comments",
        f"[{FEED}, get_comments('post_status=publish&fields=ids')]",
        "UPDATE {p}posts SET post_status = 'draft' WHERE ID = 102",
    ),
    ("a link", "[get_bookmark(41), get_bookmarks()]", "UPDATE {p}links SET link_name = 'Grove'"),
    (
        "a link's category",
        "get_bookmarks('category=13')",
        "INSERT INTO {p}term_relationships (object_id, term_taxonomy_id) VALUES (41, 23)",
    ),
]

OF_USERS = [
    (
        "a user's name",
        f"[{ANN}, get_users('search=Anna&search_columns[]=display_name&fields=ID')]",
        "UPDATE wp_users SET display_name = 'Anna' WHERE ID = 7",
    ),
    (
        "a user's role",
        "[user_can(7, 'edit_others_posts'), get_users('role=editor&fields=ID')]",
        "UPDATE wp_usermeta SET meta_value = REPLACE(meta_value, 'author', 'editor') WHERE user_id = 7",
    ),
    (
        "a user's login, email and slug",
        # Once the user is cached again, a name that was left behind would still lead there.
        f"[get_userdata(7), {ANN}]",
        "UPDATE wp_users SET user_login = 'bea', user_email = 'bea@example.com', user_nicename = 'bea' WHERE ID = 7",
    ),
]


def details(site: int, path: str) -> str:
    by_address = f"get_blog_details(['domain' => 'localhost', 'path' => '{path}'])"
    return f"[{by_address}, get_blog_details({site}), get_site({site})->blogname]"


OF_THE_NETWORK = [
    (
        "the main site's name",
        details(1, "/"),
        "UPDATE wp_options SET option_value = 'First' WHERE option_name = 'blogname'",
    ),
    (
        "another site's name",
        details(2, "/two/"),
        "UPDATE wp_2_options SET option_value = 'Second' WHERE option_name = 'blogname'",
    ),
    (
        "an archived site",
        f"[get_blog_details(2, false), {details(2, '/two/')},"
        " get_sites('archived=1'), wp_cache_get(2, 'site-details')]",
        "UPDATE wp_blogs SET archived = 1 WHERE blog_id = 2",
    ),
    (
        "a site's address",
        "[get_blog_id_from_url('localhost', '/two/'), get_blog_id_from_url('localhost', '/second/')]",
        "UPDATE wp_blogs SET path = '/second/' WHERE blog_id = 2",
    ),
    (
        "a site's meta",
        "[get_site_meta(2, 'plan'), get_sites('meta_key=plan&fields=ids')]",
        "INSERT INTO wp_blogmeta (blog_id, meta_key, meta_value) VALUES (2, 'plan', 'free')",
    ),
    (
        "the network's name",
        "[get_site_option('site_name'), get_network()->site_name]",
        "UPDATE wp_sitemeta SET meta_value = 'Farms' WHERE meta_key = 'site_name'",
    ),
    (
        "a network option that was missing",
        "get_site_option('quota')",
        "INSERT INTO wp_sitemeta (site_id, meta_key, meta_value) VALUES (1, 'quota', '10')",
    ),
    (
        "the network's domain",
        "[get_network()->domain, get_network(1)->domain, get_networks('domain=localhost&fields=ids')]",
        "UPDATE wp_site SET domain = 'www.localhost'",
    ),
]
