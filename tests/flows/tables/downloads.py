"""Made-up rows in the layouts of public data sets, with the quirks of each download.

Of the widest, only the columns that have a quirk are kept. Every fourth row is positive.
"""

import gzip
import zipfile
from typing import NamedTuple

ROWS = 48
HOUR, DAY = 3_600_000, 86_400_000


class Download(NamedTuple):
    files: dict[str, bytes]
    """The table comes first."""
    classes: tuple[str, str]
    width: int
    span: int
    """From the first event to the last."""


def text(header, row, end="\n", encoding="utf-8"):
    lines = [row(n, int(n % 4 == 3)) for n in range(ROWS)]
    return end.join([header] * bool(header) + lines + [""]).encode(encoding)


def numbers(n, count):
    return ",".join(str((n * 7 + place * 3) % 11 / 4) for place in range(count))


def numbered(prefix, count):
    return [f"{prefix}{place + 1}" for place in range(count)]


def kdd(n, label):
    service = ("http", "time", "ecr_i")[n % 3]
    return f"0,{('tcp', 'icmp')[n % 3 > 1]},{service},SF,{numbers(n, 37)},{label}"


def unsw_flow(n, bad):
    start = 1421927414 + n
    return (
        f"{'' if n else chr(0xFEFF)}198.51.100.{n},{'0x000b' if n == 5 else 1390 + n},"
        f"203.0.113.{100 + n},{'-' if n == 6 else 53},udp,CON,{numbers(n, 7)},"
        f"{('-', 'dns')[n % 5 > 1]},{numbers(n, 14)},"
        f"{start},{start + 1},{numbers(n, 9)}, ,{numbers(n, 7)},"
        f"{' Fuzzers ' * bad},{bad}"
    )


def rates(n):
    return "NaN,Infinity" if n % 7 == 0 else f"{n * 1.125},{n}"


CIC_2018 = "Dst Port,Protocol,Timestamp,Flow Duration,Flow Byts/s,Flow Pkts/s,Label"
BINARY = "0", "1"
DOWNLOADS = {
    "ULB credit cards": Download(
        {
            "creditcard.csv.zip": text(
                ",".join(f'"{name}"' for name in ["Time", *numbered("V", 28), "Amount", "Class"]),
                lambda n, bad: f'{"1e+05" if n == 47 else n * 2001},{numbers(n, 29)},"{bad}"',
            )
        },
        BINARY,
        29,
        10**8,
    ),
    "PaySim": Download(
        {
            "PS_20174392719_1491204439457_log.csv": text(
                "step,type,amount,nameOrig,oldbalanceOrg,newbalanceOrig,nameDest,oldbalanceDest,"
                "newbalanceDest,isFraud,isFlaggedFraud",
                lambda n, bad: (
                    f"{1 + n // 4},{('PAYMENT', 'CASH_OUT')[n % 3 > 1]},{n}.64,C1{n},"
                    f"1.0E7,0.0,M9{n},{numbers(n, 2)},{bad},0"
                ),
            )
        },
        BINARY,
        6,
        11 * HOUR,
    ),
    "IEEE-CIS": Download(
        {
            "train_transaction.csv": text(
                "TransactionID,isFraud,TransactionDT,TransactionAmt,ProductCD,card2,P_emaildomain,M1",
                lambda n, bad: (
                    f"{2987000 + n},{bad},{86400 + 61 * n},{n}.098,{'WCH'[n % 3]},"
                    f"{'404.0' * (n % 5 > 0)},{'example.com' * (n % 3 > 0)},{('T', 'F', '')[n % 3]}"
                ),
            ),
            "train_identity.csv": b"TransactionID,id_01,id_30,id_33,DeviceInfo\n"
            b"2987004,-5.0,iOS 11.1.2,1334x750,rv:11.0\n2987008,0.0,Android 7.0,,Trident/7.0\n",
        },
        BINARY,
        9,
        47 * 61_000,
    ),
    "Sparkov": Download(
        {
            "fraudTrain.csv": text(
                ",trans_date_trans_time,cc_num,merchant,amt,street,dob,trans_num,unix_time,is_fraud",
                lambda n, bad: (
                    f"{n},2019-01-01 00:{n:02}:18,4{n % 5}00000000000000001,"
                    f'"fraud_Ash, Elm and {n % 3}",{n}.97,{n % 5} Mill Lane,1988-03-0{1 + n % 5},'
                    f"c{n:031x},{1325376018 + 60 * n},{bad}"
                ),
            )
        },
        BINARY,
        5,
        47 * 60_000,
    ),
    "BankSim": Download(
        {
            "bs140513_032310.csv": text(
                '"step","customer","age","gender","zipcodeOri","merchant","zipMerchant","category",'
                '"amount","fraud"',
                lambda n, bad: (
                    f"{n // 4},'C{n % 9}','{'234U'[n % 5 % 4]}','M','28007','M{n % 3}',"
                    f"'28007','es_food',{n}.55,{bad}"
                ),
            )
        },
        BINARY,
        8,
        11 * DAY,
    ),
    "Bank Account Fraud": Download(
        {
            "Base.csv": text(
                "fraud_bool,income,prev_address_months_count,payment_type,source,device_os,month",
                lambda n, bad: f"{bad},0.{n},-1,A{'ABC'[n % 3]},INTERNET,x11,{n * 3 % 8}",
            )
        },
        BINARY,
        5,
        7 * 30 * DAY,
    ),
    "Elliptic": Download(
        {
            "elliptic_txs_features.csv": text(
                "", lambda n, _: f"{230425980 + n},{1 + n // 4},{numbers(n, 165)}"
            )
            + f"7,1,{numbers(0, 165)}\n".encode(),
            "elliptic_txs_classes.csv": text(
                "txId,class", lambda n, bad: f"{230425980 + n},{2 - bad}"
            )
            + b"7,unknown\n",
        },
        ("licit", "illicit"),
        165,
        11 * 7 * DAY,
    ),
    "KDD Cup 99": Download(
        {
            "kddcup.data_10_percent.gz": text(
                "", lambda n, bad: kdd(n, ("smurf.", "back.")[n > 20] if bad else "normal.")
            )
        },
        ("normal", "attack"),
        41,
        47_000,
    ),
    "NSL-KDD": Download(
        {
            "KDDTrain+.txt": text(
                "", lambda n, bad: kdd(n, f"{('normal', 'neptune')[bad]},{n % 21}")
            )
        },
        ("normal", "attack"),
        41,
        47_000,
    ),
    "UNSW-NB15, training and test sets": Download(
        {
            "UNSW_NB15_training-set.csv": text(
                "\ufeffid,dur,proto,service,state,attack_cat,label",
                lambda n, bad: (
                    f"{n + 1},0.0{n},udp,{('-', '-', 'dns')[n % 3]},INT,"
                    f"{('Normal', 'Generic')[bad]},{bad}"
                ),
                end="\r\n",
            )
        },
        BINARY,
        4,
        47_000,
    ),
    "UNSW-NB15, full": Download({"UNSW-NB15_1.csv": text("", unsw_flow)}, BINARY, 41, 47_000),
    "CIC-IDS2017, labelled flows": Download(
        {
            "Thursday-WorkingHours-Morning-WebAttacks.pcap_ISCX.csv": text(
                "Flow ID, Source IP, Source Port, Destination IP, Timestamp,Flow Bytes/s,"
                " Flow Packets/s, Fwd Header Length, Fwd Header Length, Label",
                lambda n, bad: (
                    f"192.0.2.{n}-198.51.100.100-80-{n}-6,192.0.2.{n},{n},198.51.100.100,"
                    f"6/7/2017 9:{n:02},{rates(n)},32,32,{('BENIGN', 'Web Attack – XSS')[bad]}"
                ),
                encoding="cp1252",
            )
            + b",,,,,,,,,\n" * 3
        },
        ("benign", "attack"),
        5,
        47 * 60_000,
    ),
    "CSE-CIC-IDS2018": Download(
        {
            "Thursday-01-03-2018_TrafficForML_CICFlowMeter.csv": text(
                CIC_2018,
                lambda n, bad: (
                    f"{CIC_2018}\n" * (n == 20)
                    + f"443,6,01/03/2018 08:17:{n:02},{n},{rates(n)},{('Benign', 'Bot')[bad]}"
                ),
            )
        },
        ("benign", "attack"),
        5,
        47_000,
    ),
    "CTU-13": Download(
        {
            "capture20110810.binetflow": text(
                "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,"
                "TotBytes,SrcBytes,Label",
                lambda n, bad: (
                    f"2011/08/10 09:46:{n:02}.047277,{n}.125,tcp,198.51.100.1{n:02},"
                    f"{'0x0303' if n == 9 else 1577},{('   ->', '  <?>')[n % 3 > 1]},"
                    "203.0.113.200,80,"
                    f"S_RA,0,,4,276,{n},flow={(f'Background-{n % 3}', 'From-Botnet-V42')[bad]}"
                ),
            )
        },
        ("normal", "botnet"),
        9,
        47_000,
    ),
}


def save(download, folder):
    """Returns the table's path."""
    for name, content in download.files.items():
        if name.endswith(".zip"):
            with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
                archive.writestr(name.removesuffix(".zip"), content)
        else:
            (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder / next(iter(download.files))
