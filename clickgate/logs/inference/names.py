"""What a column's name suggests. Its values always have the last word."""

import re
from collections.abc import Iterable


def _any(words: str, where: str = "(^|_)({})(_|$)") -> str:
    return where.format("|".join(words.split()))


# Whole names, the likeliest first.
LABELS = "click clicked is_click is_clicked isclick clk label target y"
TIMES = "time timestamp event_time impression_time time_ms ts datetime"
ROW_IDS = "impression_id imp_id event_id log_id uuid id request_id bid_id"
WEIGHTS = "sample_weight weight importance"
USERS = "user_id userid uid user member_id visitor_id customer_id cookie_id"
ITEMS = """item_id itemid item ad_id adid ad creative_id video_id product_id sku article_id news_id content_id
    post_id movie_id listing_id offer_id"""
POSITIONS = "position pos (slot|ad|item|show|display|list|rank)_pos(ition)?"

# Patterns of words in a name.
_LAST, _COUNT_OF = "(^|_)({})$", "^(n_|num_|total_|link_|ad_|metrics_)?({})(_count|_cnt|_num)?$"
CLICKS = _any("clicks? clks?", _COUNT_OF)
IMPRESSIONS = _any("impressions? imprs? imps? views? shows? displays? exposures? pv", _COUNT_OF)
EVENT = "^(event|action|behaviou?r|interaction)(_name|_type)?$|^rating$"
ATTRIBUTE = _any("is has in mobile desktop active new weekend holiday premium gender sex male female flag")
TIME = _any("time timestamp ts date datetime day hour at dt epoch when")
OTHER_TIME = _any(r"""sign_?up signed regist\w+ birth\w* dob join\w* upload\w* publish\w* release\w* expir\w+
    launch\w* last first modified account member since user_created item_created""")
LIST = _any("tags? ids categories cats genres topics keywords interests segments list seq", "({})$")
_THING = _any(
    """id uid userid itemid adid sku user item ad app channel site campaign advertiser publisher
    creative author product ip device country city region""",
    _LAST,
)
CODE = _any("ids? uid userid itemid adid key code type category cat zip postcode hash sku channel os", _LAST)
QUANTITY = _any("""count cnt num n total sum avg mean price cost bid amount age days hours minutes seconds
    secs ms duration length width height size depth score rate ratio value clicks views impressions per""")
SPEND = _any("ctr cost spend spent cpc cpm cpa cvr roas reach engagements? installs leads purchases")
PREDICTION = _any("pctr probability prediction predicted")
_OUTCOME = _any("""clicks? clicked ^isclick$ ^clk$ ^target$ conversions? converted convert attributed bought
    purchased? ordered installed liked? follow(ed)? comment(ed)? forward shared? hate dwell stay watched
    playtime watchtime revenue label outcome reward long_view profile_enter add(ed)?_to_cart
    (play|watch|view|read)_(time|duration|ratio)""")
_RESPONSE = _any("response responded tap(ped)? open(ed)? install engaged buy sold subscribed accepted fraud")
_HISTORY = _any(r"""past prev previous prior last recent hist history historical avg mean total num count cnt
    rate user item \d+[dhw] seq sequence list ids""")


def spelled(name: str) -> str:
    """`userId`, `User ID`, `user.id` and RecBole's `user_id:token` are all user_id."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", re.sub(r":(token|float)(_seq)?$", "", name))
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


def has(name: str, pattern: str) -> bool:
    return bool(re.search(pattern, spelled(name)))


def among(names: Iterable[str], usual: str) -> list[str]:
    """Those of `names` that are spelled like one of `usual`, in the order of `usual`."""
    spellings = {name: spelled(name) for name in names}
    return [name for one in usual.split() for name in spellings if re.fullmatch(one, spellings[name])]


def suggests_id(name: str) -> bool:
    is_thing = has(name, _THING) and not has(name, QUANTITY)
    return is_thing or has(name, "^id_|_id$") or name.endswith(":token")


def suggests_outcome(name: str) -> bool:
    """`is_like` is what the impression led to, while `past_clicks` and `clicks_7d` were known before it."""
    return (has(name, _OUTCOME) and not has(name, _HISTORY)) or has(name, _any("conversions?", _COUNT_OF))


def suggests_label(name: str) -> bool:
    return (suggests_outcome(name) or has(name, f"{_RESPONSE}|^y$")) and not has(name, "conversions")
