"""What a column's name suggests. Its values always have the last word."""

import re

LABELS = ("click", "clicked", "is_click", "is_clicked", "isclick", "clk", "label", "target", "y")
TIMES = ("time", "timestamp", "event_time", "impression_time", "time_ms", "ts", "datetime", "hour")
ROW_IDS = ("impression_id", "imp_id", "event_id", "log_id", "uuid", "id", "request_id", "bid_id")
WEIGHTS = ("sample_weight", "weight", "importance")
USERS = ("user_id", "userid", "uid", "user", "member_id", "visitor_id", "customer_id", "cookie_id")
ITEMS = (
    *("item_id", "itemid", "item", "ad_id", "adid", "ad", "creative_id", "video_id", "product_id", "sku"),
    *("article_id", "news_id", "content_id", "post_id", "movie_id", "listing_id", "offer_id"),
)
_PLACES = ("", "slot_", "ad_", "item_", "show_", "display_", "list_", "rank_")
POSITIONS = tuple(place + word for place in _PLACES for word in ("position", "pos"))


def _any_word(listed: str, where: str = "(^|_)({})(_|$)") -> str:
    return where.format("|".join(listed.split()))


_COUNT_OF = "^(n_|num_|total_|link_|ad_|metrics_)?({})(_count|_cnt|_num)?$"
CLICKS = _any_word("clicks? clks?", _COUNT_OF)
IMPRESSIONS = _any_word("impressions? imprs? imps? views? shows? displays? exposures? pv", _COUNT_OF)
TIME = _any_word("time timestamp ts date datetime day hour at dt epoch when")
OTHER_EVENT = _any_word(
    r"sign_?up signed regist\w+ birth\w* dob join\w* upload\w* publish\w* release\w* expir\w+ launch\w* last "
    "first modified account member since user_created item_created"
)
ATTRIBUTE = _any_word(
    "is has in mobile desktop active new weekend holiday premium gender sex male female flag"
)
LIST = _any_word("tags? ids categories cats genres topics keywords interests segments list seq", "({})$")
SPEND = _any_word("ctr cost spend spent cpc cpm cpa cvr roas reach engagements? installs leads purchases")
ID = _any_word(
    "id uid userid itemid adid sku user item ad app channel site campaign advertiser publisher "
    "creative author product ip device country city region",
    "(^|_)({})$",
)
_CODE = _any_word(
    "id ids uid userid itemid adid key code type category cat zip postcode hash sku channel os",
    "(^|_)({})$|^id_",
)
QUANTITY = _any_word(
    "count cnt num n total sum avg mean price cost bid amount age days hours minutes seconds secs ms "
    "duration length width height size depth score rate ratio value clicks views impressions"
)
_OUTCOME = _any_word(
    "click clicks clicked conversion conversions converted convert attributed purchase purchased bought "
    "ordered installed like liked follow followed comment commented forward share shared hate dwell stay "
    "watched playtime watchtime revenue label outcome reward long_view profile_enter add(ed)?_to_cart "
    "(play|watch|view|read)_(time|duration|ratio)"
)
PREDICTION = _any_word("pctr probability prediction predicted")
_HISTORY = _any_word(
    r"past prev previous prior last recent hist history historical avg mean total num count cnt rate user "
    r"item \d+[dhw] seq sequence list ids"
)


def spelled(name: str) -> str:
    """`userId`, `User ID`, `user.id` and RecBole's `user_id:token` are all user_id."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r":(token|float)(_seq)?$", "", name))
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def has(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, spelled(name)))


def having(names: list[str], pattern: str) -> list[str]:
    return [name for name in names if has(name, pattern)]


def among(names: list[str], usual: tuple[str, ...]) -> list[str]:
    """Those of `names` that are spelled like one of `usual`, in the order of `usual`."""
    return [name for spelling in usual for name in names if spelled(name) == spelling]


def suggests_code(name: str) -> bool:
    is_id = has(name, ID) and not has(name, f"{QUANTITY}|_(per|on|by|in)_")
    return is_id or has(name, _CODE) or name.endswith(":token")


def suggests_outcome(name: str) -> bool:
    """`is_like` is what the impression led to, while `past_clicks` and `clicks_7d` were known before it."""
    is_outcome = (has(name, _OUTCOME) or spelled(name) in LABELS[:-1]) and not has(name, _HISTORY)
    return is_outcome or has(name, _any_word("conversions?", _COUNT_OF))


def suggests_label(name: str) -> bool:
    more = _any_word(
        "response responded tap tapped open opened install engaged buy sold subscribed accepted fraud"
    )
    return (suggests_outcome(name) or has(name, more)) and not has(name, "(conversion|purchase)s")


def may_hold_clicks(name: str) -> bool:
    return has(name, f"{CLICKS}|^(event|action|behaviou?r|interaction)(_name|_type)?$|^rating$")
