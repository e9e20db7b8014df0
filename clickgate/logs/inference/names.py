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
POSITIONS = ("position", "pos", "slot_position", "ad_position")


def _words(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_TIME = _words("time timestamp ts date datetime day hour at dt epoch when")
_CODE = _words("id ids uid userid itemid adid key code type category cat zip postcode hash sku channel os")
_QUANTITY = _words(
    "count cnt num n total sum avg mean price cost bid amount age days hours minutes seconds secs ms "
    "duration length width height size depth score rate ratio value clicks views impressions"
)
_OUTCOME = _words(
    "click clicks clicked conversion conversions converted convert attributed purchase purchased bought "
    "ordered installed like liked follow followed comment commented forward share shared hate dwell stay "
    "watched playtime watchtime revenue label outcome reward"
)
_OUTCOME_PHRASES = (
    r"(^|_)((play|watch|view|read)_(time|duration|ratio)|long_view|profile_enter|add(ed)?_to_cart)(_|$)"
)
_PREDICTION = _words("pctr probability prediction predicted")
_HISTORY = _words(
    "past prev previous prior last recent hist history historical avg mean total num count cnt rate user item"
)


def spelled(name: str) -> str:
    """`userId`, `User ID` and `user.id` are all user_id."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def among(names: list[str], usual: tuple[str, ...]) -> list[str]:
    """Those of `names` that are spelled like one of `usual`, in the order of `usual`."""
    return [name for spelling in usual for name in names if spelled(name) == spelling]


def suggests_time(name: str) -> bool:
    return not _TIME.isdisjoint(spelled(name).split("_"))


def suggests_code(name: str) -> bool:
    return spelled(name).split("_")[-1] in _CODE or spelled(name).startswith("id_")


def suggests_quantity(name: str) -> bool:
    return not _QUANTITY.isdisjoint(spelled(name).split("_"))


def suggests_prediction(name: str) -> bool:
    return not _PREDICTION.isdisjoint(spelled(name).split("_"))


def suggests_outcome(name: str) -> bool:
    """`is_like` is what the impression led to, while `past_clicks` and `clicks_7d` were known before it."""
    words = spelled(name).split("_")
    is_history = not _HISTORY.isdisjoint(words) or any(re.fullmatch(r"\d+[dhw]", word) for word in words)
    is_outcome = not _OUTCOME.isdisjoint(words) or re.search(_OUTCOME_PHRASES, spelled(name))
    return bool(is_outcome or spelled(name) in LABELS[:-1]) and not is_history
