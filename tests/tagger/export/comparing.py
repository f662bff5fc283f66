import pytest

TEXTS = [
    "王小明喜欢北京。",
    "我",
    "",
    " \u200b ",
    "  北京2008年 NBA😀😀👍🏽x\u200by…ﬁİ齉齉[SEP]，ＡＢ",
    "李华去上海，老师访问15图书馆" * 12,
    "Ada Lovelace visits New York.\nGrace sees Oslo.",
    "张伟访问南京大桥。" * 60,
]


def approximately(result, share=2e-3):
    """Equals results with the same tags, and scores that differ only by rounding."""
    if isinstance(result, dict):
        return {key: approximately(value, share) for key, value in result.items()}
    if isinstance(result, list):
        return [approximately(item, share) for item in result]
    return pytest.approx(result, rel=share, abs=1e-5) if isinstance(result, float) else result
